"""The model and its examples travel apart. The rules are those of every method, shown here on a segmenter."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import repo_exists
from safetensors.torch import load_file

from hf_ood_prompt import FewShotSegmenter, InputError, OODPromptWarning, load_model
from hf_ood_prompt.training.destination import Destination
from tests.segmentation.scenes import masks_of

EXAMPLES = "examples.safetensors"
SAVED = Path(__file__).parents[1] / "saved_models"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def test_the_model_alone_decides_alike_and_holds_nothing_of_a_photo(adapted, adapted_folder, dinov2, boxes, tmp_path):
    adapted.save_pretrained(tmp_path, with_examples=False)
    assert set(contents(adapted_folder)) - set(contents(tmp_path)) == {EXAMPLES}
    assert load_file(tmp_path / "detector.safetensors") == {}
    shipped = b"".join(contents(tmp_path).values())
    for digest in adapted._support_digests:
        assert digest.encode() in contents(adapted_folder)[EXAMPLES] and digest.encode() not in shipped
    alone = load_model(tmp_path, backbone=dinov2)
    assert masks_of(alone, boxes.test / "images") == masks_of(adapted, boxes.test / "images")


def test_examples_travel_only_when_asked_for(run, hub, adapted_folder, dinov2, boxes, tmp_path):
    assert run("push", adapted_folder, "user/m", "--with-examples").status == 0
    assert load_model("user/m", backbone=dinov2)._transduction
    alone = load_model("user/m", backbone=dinov2, with_examples=False, cache_dir=tmp_path / "downloads")
    assert not list((tmp_path / "downloads").rglob(EXAMPLES))
    with pytest.raises(InputError, match="needs the support"):
        alone.predict(boxes.test / "images", transductive=True)
    with pytest.raises(InputError, match="opened without them"):
        alone.push_to_hub("user/other", with_examples=True)
    assert not repo_exists("user/other")
    with pytest.warns(OODPromptWarning) as caught:
        alone.push_to_hub("user/m")
    assert any("history still holds" in str(each.message) for each in caught)
    assert EXAMPLES not in hub.files("user/m")


def test_only_a_new_training_with_overwrite_replaces_examples(adapted, adapted_folder, tmp_path):
    folder = shutil.copytree(adapted_folder, tmp_path / "model")
    before = contents(folder)
    alone = load_model(folder, with_examples=False)
    for attempt in (
        lambda: alone.save_pretrained(folder),
        lambda: adapted.save_pretrained(folder, with_examples=False),
        lambda: Destination(folder, None, False, overwrite=True).write(alone),
    ):
        with pytest.raises(InputError, match="would be lost"):
            attempt()
        assert contents(folder) == before
    Destination(folder, None, False, overwrite=True).write(FewShotSegmenter(adapted.backbone, adapted.config))
    assert EXAMPLES not in contents(folder)


def test_examples_of_another_model_are_refused(adapted_folder, base_folder, tmp_path):
    folder = shutil.copytree(base_folder, tmp_path / "model")
    shutil.copy(adapted_folder / EXAMPLES, folder)
    with pytest.raises(InputError, match="belongs to another model"):
        load_model(folder)
    assert not load_model(folder, with_examples=False).config.adapted


@pytest.mark.parametrize("version", [1, 4])
def test_an_old_model_keeps_its_support_when_it_is_saved_again(version, tmp_path):
    folder = shutil.copytree(SAVED / f"v{version}-segment", tmp_path / "model")
    support = load_file(folder / "detector.safetensors")
    old = load_model(folder, backbone=SAVED / "backbone", with_examples=False)
    with pytest.raises(InputError, match="would be lost"):
        old.save_pretrained(folder, with_examples=False)
    old.save_pretrained(folder)
    now = load_file(folder / "detector.safetensors") | load_file(folder / EXAMPLES)
    assert now.keys() == support.keys() and all(now[name].equal(support[name]) for name in support)
