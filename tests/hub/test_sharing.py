import datasets
import pytest
from huggingface_hub import ModelCard

from hf_ood_prompt import IDLikeCLIP, InputError, load_images
from tests import tiny

FILES = {"README.md", "adapter_config.json", "adapter_model.safetensors", "detector.safetensors"}


@pytest.mark.slow
def test_push_then_pull_gives_identical_predictions_on_the_pinned_backbone(hub, clip, photos, folders, tmp_path):
    commit = hub.add_repo("user/clip", clip)
    model = tiny.train("user/clip", photos, tmp_path / "out")
    first = model.push_to_hub("user/colours", private=True).oid
    assert set(hub.files("user/colours")) - {".gitattributes"} == FILES
    assert model.active_peft_config.revision == commit
    expected = model.predict(folders.test)

    tiny.train("user/clip", photos, tmp_path / "out", seed=1).push_to_hub("user/colours")
    hub.add_repo("user/clip", tiny.save_clip(tmp_path / "newer", seed=1))
    options = {"cache_dir": tmp_path / "elsewhere", "token": hub.token}
    assert IDLikeCLIP.from_pretrained("user/colours", revision=first, **options).predict(folders.test) == expected
    latest = IDLikeCLIP.from_pretrained("user/colours", **options).predict(folders.test)
    assert latest != expected

    hub.requests.clear()
    assert IDLikeCLIP.from_pretrained("user/colours", local_files_only=True, **options).predict(folders.test) == latest
    assert not hub.requests
    with pytest.raises(InputError, match="missing or private"):
        IDLikeCLIP.from_pretrained("user/colours", token=False, cache_dir=tmp_path / "anonymous")


def test_the_trainer_pushes_the_model_and_nothing_else(hub, clip, photos, folders, tmp_path):
    pushing = {"push_to_hub": True, "hub_model_id": "user/colours", "save_strategy": "steps"}
    tiny.train(clip, photos, tmp_path / "out", trainer={"eval_dataset": load_images(folders.test)}, **pushing)
    files = hub.files("user/colours")
    assert set(files) - {".gitattributes"} == FILES
    assert 'from_pretrained("user/colours")' in files["README.md"].decode()
    assert not any(str(folders.train.parent).encode() in content or b".png" in content for content in files.values())


def test_a_parquet_data_set_loads_by_id_and_labels_match_by_name(hub, model, folders, tmp_path, run, saved):
    files = sorted(folders.test.glob("[gr]*/*.png"))
    features = datasets.Features({"img": datasets.Image(), "kind": datasets.ClassLabel(names=["red", "green"])})
    rows = {
        "img": [{"bytes": file.read_bytes(), "path": None} for file in files],
        "kind": [file.parent.name for file in files],
    }
    datasets.Dataset.from_dict(rows, features).to_parquet(tmp_path / "set/data/test-00000-of-00001.parquet")
    hub.add_repo("user/colours", tmp_path / "set", repo_type="dataset")
    loaded = load_images("user/colours", split="test")
    assert model.predict(loaded["image"]) == model.predict(files)
    assert model.evaluate(loaded).accuracy == 1
    assert "ID user/colours: 14 images" in run("evaluate", saved, "--id", "user/colours:test").out


def test_the_card_states_the_measured_results(clip, photos, folders, tmp_path):
    data = {"eval_dataset": load_images(folders.test), "eval_ood_datasets": {"other": load_images(folders.unknown)}}
    model = tiny.train(clip, photos, tmp_path, trainer=data)
    model.save_pretrained(tmp_path / "first")
    IDLikeCLIP.from_pretrained(tmp_path / "first").save_pretrained(tmp_path / "again")
    card = ModelCard.load(tmp_path / "again/README.md")
    results = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert results == {"accuracy": 1, "auroc": 1, "fpr_at_tpr": 0}
    assert "blue_sky, green, red" in card.text and "| shots | 4 |" in card.text and "24 held-out photos" in card.text
