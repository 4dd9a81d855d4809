"""Test photos that a model has seen make its figures flatter it."""

import warnings

import pytest
from PIL import Image

from hf_ood_prompt import InputError, compare, load_model
from hf_ood_prompt.errors import OODPromptWarning
from hf_ood_prompt.images.decoding import content_digest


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
    result = run("evaluate", tmp_path / "model", "--id", copies)
    assert result.status == 1 and "were trained on, or are copies" in result.err and not result.out


@pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")
def test_training_photos_are_left_out_of_the_figures(model, folders):
    shots = {photo.digest for photo in model.examples.shots}
    files = sorted(folders.train.glob("*/*.png"))
    others = [file for file in files if content_digest(file) not in shots]
    evaluation = model.evaluate(folders.train, {"mixed": [*files, folders.unknown]})
    table = evaluation.to_pandas().query("known")
    assert list(table.path) == list(map(str, others)) and list(table.label) == [file.parent.name for file in others]
    assert list(table.default) == pytest.approx([each.id_score for each in model.predict(others)], abs=1e-3)
    summary = evaluation.summary()
    assert (summary["id"]["images"], summary["id"]["left_out"], summary["ood"]["mixed"]["images"]) == (24, 12, 34)
    assert "24 images (12 more were trained on, and are left out)" in str(evaluation)
    with pytest.raises(InputError, match="cannot test the model"):
        model.evaluate(sorted(set(files) - set(others)))
