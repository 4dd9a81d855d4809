"""The paper's ImageNet protocol, as a dry run on a tiny backbone."""

import json

import numpy as np
import pytest
from PIL import Image

from hf_ood_prompt import IDLikeCLIP


def image_list(file, labels, seed):
    rng = np.random.default_rng(seed)
    (file.parent / file.stem).mkdir()
    for row in range(len(labels)):
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(file.parent / file.stem / f"{row}.png")
    file.write_text("".join(f"{file.stem}/{row}.png {label}\n" for row, label in enumerate(labels)))
    return file


@pytest.mark.slow
def test_a_thousand_classes_from_image_lists(run, clip, tmp_path):
    train = image_list(tmp_path / "train.txt", range(1000), seed=0)
    known = image_list(tmp_path / "val.txt", [2, 10, 657, 744, 999], seed=1)
    far = image_list(tmp_path / "far.txt", [-1] * 4, seed=2)
    recipe = ["--recipe", "paper", "--names", "imagenet", "--backbone", clip, "--shots", 1]
    small = ["--crops", 2, "--keep", 1, "--steps", 1]
    sets = ["--eval-id", known, "--eval-ood", f"far={far}"]
    done = run("train", train, *recipe, *small, *sets, "--output", tmp_path / "model")
    assert done.status == 0, done.err
    assert "readable name" not in done.err and "bare numbers" not in done.err

    model = IDLikeCLIP.from_pretrained(tmp_path / "model")
    texts = model._adapter.class_texts
    assert len(texts) == 1000
    assert [texts[name] for name in ("2", "10", "657", "744")] == ["great white shark", "brambling", *["missile"] * 2]
    results = model.head.results
    assert (results["id"]["images"], results["ood"]["far"]["images"]) == (5, 4)


def test_names_by_update_and_numbers_in_a_csv(run, clip, folders, tmp_path):
    ids = {"blue_sky": "n01484850", "green": "n01530575", "red": "n15075141"}
    for file, labels in (("train.csv", ids), ("test.csv", {"blue_sky": 2, "green": 10, "red": 999})):
        images = sorted(getattr(folders, file[:-4]).glob("*/*.png"))
        (tmp_path / file).write_text("".join(f"{image},{labels[image.parent.name]}\n" for image in images))
    first, named = tmp_path / "first", tmp_path / "named"
    assert (
        run("train", tmp_path / "train.csv", "--backbone", clip, "--crops", 0, "--words", 0, "--output", first).status
        == 0
    )
    assert run("update", first, "--names", "imagenet", "--output", named).status == 0
    texts = IDLikeCLIP.from_pretrained(named)._adapter.class_texts
    assert texts == {"n01484850": "great white shark", "n01530575": "brambling", "n15075141": "toilet paper"}
    assert run("evaluate", named, "--id", tmp_path / "test.csv", "--json", tmp_path / "r.json").status == 0
    assert json.loads((tmp_path / "r.json").read_text())["id"]["accuracy"] == 1
