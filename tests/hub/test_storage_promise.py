"""What a release saved opens in every later one. Never change tests/saved_models; only add to it."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hf_ood_prompt import FewShotSegmenter, IDLikeCLIP, LongTailDetector, SelectiveZeroShot, load_images
from hf_ood_prompt.formats.fewshot import saved_examples, saved_head
from hf_ood_prompt.hub.formats import FORMAT_VERSION
from hf_ood_prompt.hub.privacy import public_record
from tests import tiny
from tests.marks import exhaustive

SAVED = Path(__file__).parents[1] / "saved_models"
IMAGES = [np.array(pixels, dtype=np.uint8) for pixels in json.loads((SAVED / "images.json").read_text())]
FEW_SHOT = [f"v{version}-{recipe}" for version in range(1, FORMAT_VERSION + 1) for recipe in ("default", "paper")]
# An update drops the results that were measured before it.
UPDATED_LAST = ("v4-retired", "v5-default")


@pytest.mark.parametrize("name", [*FEW_SHOT, "v4-retired"])
def test_each_format_version_opens_whole(name, tmp_path):
    folder = SAVED / name
    expected = json.loads((folder / "expected.json").read_text())
    old = IDLikeCLIP.from_pretrained(folder, backbone=SAVED / "backbone")
    old.save_pretrained(tmp_path)
    for model in (old, IDLikeCLIP.from_pretrained(tmp_path, backbone=SAVED / "backbone")):
        for score, rows in expected["predictions"].items():
            for prediction, row in zip(model.predict(IMAGES, score=score), rows, strict=True):
                assert list(prediction[:3]) == pytest.approx(row[:3], abs=1e-3), score
                # An estimated threshold can lie on a photo's own score, where rounding decides.
                threshold = model.head.threshold_value(score)
                is_on_threshold = threshold is not None and abs(row[2] - threshold) < 1e-5
                assert prediction.is_ood == row[3] or is_on_threshold, score
        assert list(model.examples.active_negatives.words) == expected["negative_words"]
        assert model.head.training["settings"]["shots"] == 4
        if name in UPDATED_LAST:
            assert model.head.results is None
        else:
            assert model.head.results["id"]["images"] == 21
        assert model.encode_prompts().detach().numpy() == pytest.approx(model.head.support.prompts.numpy(), abs=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")
@pytest.mark.parametrize("seed", [*range(4), *map(exhaustive, range(4, 8))])
def test_save_then_load_changes_nothing(backbone, folders, tmp_path, seed):
    rng = np.random.default_rng(seed)
    colours = {
        "".join(rng.choice(list("aZ9 é猫-_[#'"), 5)) + f"x{n}": rng.integers(0, 256, 3)
        for n in range(rng.integers(1, 5))
    }
    photos = load_images(tiny.save_photos(tmp_path / "data", colours, rng.integers(1, 9), seed))
    config = {
        "recipe": str(rng.choice(["default", "paper"])),
        "class_specific_context": bool(rng.integers(2)),
        "num_ood_prompts": int(rng.integers(1, 5)),
        "num_context_tokens": int(rng.integers(14, 20)),
    }
    extras = {"negatives": ["wolf"][: seed % 2], "outlier_dataset": folders.unknown if seed % 3 == 0 else None}
    model = tiny.train(backbone, photos, tmp_path, config, extras, shots=2, crops=4, keep=1, max_steps=2, tpr=0.7)
    model.save_pretrained(tmp_path / "model")
    loaded = IDLikeCLIP.from_pretrained(tmp_path / "model", inference_only=seed < 4)
    found, expected = (public_record(saved_head(each.head)[1]) for each in (loaded, model))
    # Only a head that was read from a file has the checksum of its examples.
    assert found | {"examples": None} == expected
    assert saved_examples(loaded.examples)[1] == saved_examples(model.examples)[1]
    for score in model.head.scores():
        assert loaded.predict(folders.unknown, score=score) == model.predict(folders.unknown, score=score)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize(("method", "model_class"), [("longtail", LongTailDetector), ("selective", SelectiveZeroShot)])
def test_the_other_methods_open_too(version, method, model_class):
    folder = SAVED / f"v{version}-{method}"
    model = model_class.from_pretrained(folder, backbone=SAVED / "backbone")
    predictions = model.predict(IMAGES, *folder.glob("attributes.csv"))
    for prediction, row in zip(predictions, json.loads((folder / "expected.json").read_text()), strict=True):
        assert list(prediction[: len(row)]) == pytest.approx(row, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("transductive", [False, True])
def test_a_segmenter_opens_with_its_support(version, transductive):
    folder = SAVED / f"v{version}-segment"
    model = FewShotSegmenter.from_pretrained(folder, backbone=SAVED / "backbone", dtype="float32")
    (mask,) = model.predict(folder / "photo.png", transductive=transductive)
    expected = np.array(Image.open(folder / ("transductive.png" if transductive else "inductive.png")))
    assert len(np.unique(expected)) == len(model.class_names)
    # Rounding may move a pixel at an edge.
    assert (np.array(mask) != expected).sum() <= 3


def test_an_old_model_with_a_retired_class_outliers_and_answers_can_be_changed(folders, tmp_path):
    model = IDLikeCLIP.from_pretrained(SAVED / "v4-retired", backbone=SAVED / "backbone")
    assert model.examples.retired and model.examples.outliers and model.head.has_answers
    # Saving it in today's format is no change yet.
    model.save_pretrained(tmp_path)
    model = IDLikeCLIP.from_pretrained(tmp_path, backbone=SAVED / "backbone")
    assert "fitted by today's rules" in str(model.update(add={"red": folders.test / "red/0.png"}))
    answered = model.examples.answered
    decided = [None if p.is_ood else p.label for p in model.predict_embeddings(model.examples.features_of(answered))]
    assert decided == [photo.label if photo.label in model.class_names else None for photo in answered]
    assert {photo.label for photo in answered} == {"green", "red", None}
