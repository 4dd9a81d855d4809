import re
import shutil

import pytest
import safetensors.torch
import torch
import transformers
from huggingface_hub import ModelCard, repo_exists

from hf_ood_prompt import InputError, OODPromptWarning, load_images
from tests import tiny


def edit_on_hub(hub, text):
    hub.repos["user/m"].commit(hub.files("user/m") | {"README.md": text.encode()})


def card_on_hub(hub):
    return ModelCard(hub.files("user/m")["README.md"].decode())


def test_the_metadata_is_what_the_hub_takes(clip, photos, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(clip, "models/clip")
    known = load_images(shutil.copytree(folders.test, tmp_path / "写真"))
    data = {"eval_dataset": known, "eval_ood_datasets": {"猫 a/b/c": folders.unknown, "犬 a/b/c": folders.unknown}}
    tiny.train(transformers.CLIPModel.from_pretrained("models/clip"), photos, "out", trainer=data).save_pretrained(
        "out"
    )
    card = ModelCard.load("out/README.md")
    assert (card.data.base_model, card.data.pipeline_tag, card.data.license) == (None, None, "unknown")
    kinds = {result.dataset_type for result in card.data.eval_results}
    assert len(kinds) == 3 and all(re.fullmatch(r"([\w-]+/)?[\w.-]+", kind, re.ASCII) for kind in kinds)
    assert "pip install ." in card.text


def test_a_card_that_was_edited_on_the_hub_stays(hub, model):
    model.push_to_hub("user/m", license="mit")
    model.set_threshold(1.2345)
    model.push_to_hub("user/m")
    assert card_on_hub(hub).data.license == "mit" and "1.2345" in card_on_hub(hub).text
    edit_on_hub(hub, card_on_hub(hub).content.replace("## Use", "Ours.\n\n## Use"))
    before = hub.files("user/m")
    model.set_threshold(2)
    with pytest.warns(OODPromptWarning, match="edited on the Hub"):
        model.push_to_hub("user/m")
    changed = {name for name, content in hub.files("user/m").items() if content != before[name]}
    # safetensors writes its metadata in any order, so the adapter's bytes may differ though its tensors do not.
    assert changed - {"adapter_model.safetensors"} == {"detector.safetensors"}
    old, new = (safetensors.torch.load(files["adapter_model.safetensors"]) for files in (before, hub.files("user/m")))
    torch.testing.assert_close(new, old, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("given", "meant"),
    [("apache-2", "apache-2.0"), ("MIT", "mit"), ("MIT License", "mit"), ("gplv3", "gpl-3.0"), ("cc0", "cc0-1.0")],
)
def test_a_licence_off_the_hubs_list_is_refused_before_the_model_loads(run, given, meant):
    assert f"Did you mean {meant!r}?" in run("push", "no-model", "user/m", "--license", given).err


def test_a_licence_that_an_edited_card_keeps_out_is_named(hub, run, saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    (folder / "README.md").write_text("My own card.")
    assert "licence was not set" in run("push", folder, "user/m", "--license", "mit").err


def test_a_misspelt_licence_is_refused_before_the_repo_is_made(hub, model):
    with pytest.raises(InputError, match=r"Did you mean 'apache-2\.0'"):
        model.push_to_hub("user/m", license="Apache 2")
    assert not repo_exists("user/m")


def test_a_list_of_licences_on_the_hub_is_kept(hub, model):
    model.push_to_hub("user/m")
    edit_on_hub(hub, "---\nlicense:\n- mit\n- apache-2.0\n---\n")
    model.push_to_hub("user/m")
    assert card_on_hub(hub).data.license == ["mit", "apache-2.0"] and "## Use" in card_on_hub(hub).text


def test_the_hubs_blank_card_gives_its_licence_and_local_edits_follow_each_other(hub, run, saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    run("push", folder, "user/m")
    edit_on_hub(hub, "---\nlicense: cc-by-4.0\n---\n")
    run("push", folder, "user/m")
    assert card_on_hub(hub).data.license == "cc-by-4.0" and "## Use" in card_on_hub(hub).text
    for text in ("# First", "# Second"):
        (folder / "README.md").write_text(text)
        run("push", folder, "user/m")
        assert card_on_hub(hub).text == text
