"""Detection quality with the real backbone, on the demo's drawn images."""

import runpy
from pathlib import Path

import pytest

from hf_ood_prompt import load_images, load_model
from tests import tiny

SIGLIP = "google/siglip-base-patch16-224"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_demos_signs_are_told_from_other_signs(run, tmp_path):
    runpy.run_path(str(Path(__file__).parents[1] / "examples/demo_data.py"))["make_demo_data"](tmp_path)
    photos = load_images(tmp_path / "train")
    photos = photos.select([row for row in range(len(photos)) if row % 10 < 3])
    settings = {"shots": 3, "words": 32, "max_steps": 1, "trainer": {"vetoed_words": ["Helicopter"]}}
    tiny.train(SIGLIP, photos, tmp_path, **settings).save_pretrained(tmp_path / "model")
    model = load_model(tmp_path / "model", inference_only=True)
    known = load_images(tmp_path / "test").select(range(1, 32, 2))
    results = model.evaluate(known, {"near": sorted(tmp_path.glob("unknown/*/0[135].jpg"))}).summary()
    assert results["id"]["accuracy"] == 1 and results["id"]["accepted"] >= 0.8
    assert results["ood"]["near"]["scores"]["default"]["auroc"] >= 0.99 and results["ood"]["near"]["accepted"] <= 0.1

    words = run("words", tmp_path / "model").out.splitlines()
    assert words == model.mined_words and "glider" in words and "helicopter" not in words
    assert "glider" in (tmp_path / "model/README.md").read_text()
