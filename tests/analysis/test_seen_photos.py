"""Test photos that a model has seen make its figures flatter it."""

import warnings

import pytest
from PIL import Image

from hf_ood_prompt import compare, load_model
from hf_ood_prompt.errors import OODPromptWarning


def as_jpeg(folder, into, size):
    for file in folder.glob("*/*.png"):
        (into / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).resize(size).save(into / file.parent.name / f"{file.stem}.jpg")
    return into


@pytest.mark.parametrize("size", [None, (48, 40), (120, 100)])
def test_training_and_held_out_photos_and_their_copies(run, saved, folders, tmp_path, size):
    data = as_jpeg(folders.train, tmp_path / "copies", size) if size else folders.train
    err = run("evaluate", saved, "--id", data, "--report", tmp_path / "report.html").err
    for text in (err, (tmp_path / "report.html").read_text(), run("compare", saved, saved, "--id", data).err):
        assert "12 of the ID photos were trained on" in text and "flatter" in text
        assert "24 of the ID photos were used to set the threshold" in text


def test_the_photos_given_to_calibrate(model, saved, folders):
    with warnings.catch_warnings(action="error", category=OODPromptWarning):
        assert "cannot be" not in str(model.evaluate(folders.test, {"other": folders.unknown}))
    model.calibrate(folders.test)
    with pytest.warns(OODPromptWarning, match="21 of the ID photos were used to set the threshold"):
        assert model.evaluate(folders.test).summary()["id"]["calibrated_on"] == 21
    with pytest.warns(OODPromptWarning, match="flatter the new model") as caught:
        compare(load_model(saved), model, folders.test)
    assert not any("old model" in str(each.message) for each in caught)


def test_another_machine_knows_the_same_files_and_says_what_it_cannot_know(model, folders, tmp_path, empty_cache):
    with pytest.warns(OODPromptWarning, match="12 of the ID photos were trained on|24 of the ID photos were used"):
        evaluation = model.evaluate(folders.train)
    evaluation.save_report(tmp_path / "report.html")
    assert all("copies of those cannot be" in t for t in (str(evaluation), (tmp_path / "report.html").read_text()))


def test_a_long_tail_model_knows_copies_too(run, clip, folders, tmp_path):
    result = run("longtail", "train", folders.test, "--backbone", clip, "--output", tmp_path / "model", "--epochs", 1)
    assert result.status == 0, result.err
    copies = as_jpeg(folders.test, tmp_path / "copies", (48, 40))
    assert "21 of the ID photos were trained on" in run("evaluate", tmp_path / "model", "--id", copies).err
