import json
import shutil
from pathlib import Path

import datasets
import pytest
import transformers
from safetensors import safe_open

from hf_ood_prompt import InputError, load_images, load_model
from hf_ood_prompt.data.reader import DataReader
from hf_ood_prompt.hub.privacy import public_results, public_training
from tests import tiny
from tests.segmentation import scenes

SAVED = Path(__file__).parents[1] / "saved_models"


def test_no_folder_is_named_in_a_record_a_card_or_a_config(run, hub, clip, folders, tmp_path):
    backbone = shutil.copytree(clip, tmp_path / "secret-backbone")
    encoder = scenes.save_dinov2(tmp_path / "secret-encoder")
    photos = load_images(shutil.copytree(folders.train, tmp_path / "secret-photos"))
    known = load_images(shutil.copytree(folders.test, tmp_path / "secret-tests"))
    others = DataReader().read_named([shutil.copytree(folders.unknown, tmp_path / "secret-others")])
    data = {"eval_dataset": known, "eval_ood_datasets": others}
    model = tiny.train(backbone, photos, tmp_path / "out", {"encoder": encoder}, data)
    results = public_results(model.head.results)
    assert "secret" not in json.dumps([results, public_training(model.head.training)])
    assert results["ood"]["unknown set 1"]["scores"] == model.head.results["ood"]["secret-others"]["scores"]
    assert public_results(results) == results

    model.push_to_hub("user/m")
    assert [name for name, content in hub.files("user/m").items() if b"secret" in content] == []
    with pytest.raises(InputError, match="Say where it is with --encoder"):
        load_model("user/m", backbone=backbone)
    with pytest.raises(InputError, match="Say where it is with --backbone"):
        transformers.pipeline("ood-detection", model="user/m", model_kwargs={"encoder": encoder})
    pipe = transformers.pipeline(
        "ood-detection", model="user/m", model_kwargs={"backbone": backbone, "encoder": encoder}
    )
    assert pipe.model.predict(folders.test) == model.predict(folders.test)
    assert run("predict", "user/m", folders.test, "--backbone", backbone, "--encoder", encoder).status == 0


def test_a_card_that_was_added_to_names_no_folder(run, hub, model, tmp_path):
    model.save_pretrained(tmp_path / "secret-model")
    with (tmp_path / "secret-model" / "README.md").open("a") as card:
        card.write("Ask me about it.\n")
    assert run("push", tmp_path / "secret-model", "user/m").status == 0
    assert b"Ask me about it." in hub.files("user/m")["README.md"]
    assert [name for name, content in hub.files("user/m").items() if b"secret" in content] == []


def test_an_old_export_says_what_it_may_hold(run, hub):
    assert "It may hold the features" in run("push", SAVED / "v3-export", "user/old").err
    assert b"It may hold the features" in hub.files("user/old")["README.md"]


@pytest.mark.parametrize("version", [1, 4])
@pytest.mark.parametrize("method", ["default", "longtail", "selective", "segment"])
def test_an_old_model_is_shipped_without_its_folders(method, version, tmp_path):
    folder = SAVED / f"v{version}-{method}"
    with safe_open(folder / "detector.safetensors", "pt") as file:
        name = json.loads(file.metadata()["record"])["training"]["data"]
    load_model(folder, backbone=SAVED / "backbone").save_pretrained(tmp_path, with_examples=False)
    with safe_open(tmp_path / "detector.safetensors", "pt") as file:
        header = file.metadata()["record"]
    assert json.dumps(name) not in header
    assert json.loads((tmp_path / "adapter_config.json").read_text())["base_model_name_or_path"] is None
    assert "saved_models" not in header + (tmp_path / "README.md").read_text()
    # Its owner's own copy finds the backbone again.
    load_model(tmp_path, backbone=SAVED / "backbone").save_pretrained(tmp_path / "own")
    assert load_model(tmp_path / "own").backbone.name == str(SAVED / "backbone")


@pytest.mark.parametrize(
    ("method", "option"),
    [("default", "encoder"), ("longtail", "encoder"), ("selective", "is_trainable"), ("segment", "is_trainable")],
)
def test_an_option_that_a_model_has_no_use_for_is_refused(method, option):
    with pytest.raises(InputError, match=f"no use for {option}"):
        load_model(SAVED / f"v4-{method}", **{option: "anything"})


def test_typed_names_and_hub_ids_stay_on_the_card(run, hub, clip, folders, tmp_path):
    for repo, folder in (("user/colours", folders.test), ("user/shades", folders.unknown)):
        files = sorted(folder.glob("*/*.png"))
        rows = {
            "image": [{"bytes": f.read_bytes(), "path": None} for f in files],
            "label": [f.parent.name for f in files],
        }
        table = datasets.Dataset.from_dict(rows).cast_column("image", datasets.Image())
        table.to_parquet(tmp_path / repo / "data/test-00000-of-00001.parquet")
        hub.add_repo(repo, tmp_path / repo, repo_type="dataset")
    secret = shutil.copytree(folders.unknown, tmp_path / "secret")
    sets = [f"--eval-ood={spec}" for spec in (f"greys={secret}", secret, f"unknown set 1={secret}", "user/shades")]
    start = ["train", folders.train, "--backbone", clip, "--shots", 4, "--output", tmp_path / "a"]
    assert run(*start, "--eval-id", "user/colours", *sets).status == 0
    load_model(tmp_path / "a").save_pretrained(tmp_path / "b")
    for folder in (tmp_path / "a", tmp_path / "b"):
        card = (folder / "README.md").read_text()
        names = ["greys", "unknown set 2", "unknown set 1", "shades"]
        assert list(load_model(folder).head.results["ood"]) == names
        assert "Measured on user/colours" in card and all(f"| {name} |" in card for name in names)
        assert b"secret" not in card.encode() + (folder / "detector.safetensors").read_bytes()


def test_a_key_that_is_a_path_is_numbered(clip, photos, folders, tmp_path):
    data = {"eval_dataset": folders.test, "eval_ood_datasets": dict.fromkeys(["greys", str(tmp_path)], folders.unknown)}
    results = public_results(tiny.train(clip, photos, tmp_path, trainer=data).head.results)
    assert list(results["ood"]) == ["greys", "unknown set 1"] and str(tmp_path) not in json.dumps(results)
