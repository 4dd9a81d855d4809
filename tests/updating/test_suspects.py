import csv
import shutil
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

from hf_ood_prompt import InputError, Review, fit, load_model
from hf_ood_prompt.fewshot import suspects
from hf_ood_prompt.fewshot.detector import FewShotDetector
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore")


def fitted(folder, backbone, **arguments):
    """The model, and what training said of suspects."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fit(folder, backbone=str(backbone), crops=0, words=0, **arguments)
    return model, " ".join(str(each.message) for each in caught if "wrong class" in str(each.message))


@pytest.fixture
def spoiled(siglip, tmp_path):
    """A red photo lies among the green ones."""
    folder = tiny.save_photos(tmp_path / "train", tiny.KNOWN, 12, seed=0)
    wrong = (folder / "red/0.png").rename(folder / "green/wrong.png")
    model, said = fitted(folder, siglip)
    model.save_pretrained(tmp_path / "model")
    return SimpleNamespace(folder=folder, wrong=wrong, model=model, said=said, saved=tmp_path / "model")


def test_training_names_a_wrong_label_and_is_quiet_without_one(spoiled, siglip):
    (clear,) = [each for each in spoiled.model.suspects() if each.is_clear]
    assert (Path(clear.image), clear.label, clear.likelier) == (spoiled.wrong, "green", "red")
    assert "wrong.png' is in 'green', but looks like 'red'" in spoiled.said
    spoiled.wrong.rename(spoiled.folder / "red/0.png")
    assert fitted(spoiled.folder, siglip)[1] == ""


def test_shots_beyond_those_that_are_fitted_are_judged_too(spoiled, monkeypatch):
    monkeypatch.setattr(suspects, "MOST_FITTED", 4)
    judged, _, _ = suspects._out_of_fold(spoiled.model.examples)
    assert len(judged) == len(set(judged)) == 36
    assert Path(spoiled.model.suspects()[0]) == spoiled.wrong


def test_a_held_out_photo_is_named_and_no_longer_sets_the_threshold(siglip, tmp_path):
    folder = tiny.save_photos(tmp_path / "train", tiny.KNOWN, 12, seed=0)
    clean, _ = fitted(folder, siglip, shots=4)
    held_out = next(photo for photo in clean.examples.calibration if photo.label == "green")
    file = suspects.by_digest(folder.glob("green/*"))[held_out.digest]
    shutil.copy(tiny.save_photos(tmp_path / "other", {"red": tiny.KNOWN["red"]}, 1, seed=9) / "red/0.png", file)
    model, _ = fitted(folder, siglip, shots=4)
    first = model.suspects()[0]
    assert (Path(first), first.likelier, first.is_held_out) == (file, "red", True)
    model.update(add={"red": [first.image]})
    assert first.digest not in {photo.digest for photo in model.examples.calibration}


@pytest.mark.parametrize("answer", ["green", "red", "unknown"])
def test_an_answered_sheet_settles_the_photo(answer, spoiled, run, decided, tmp_path):
    sheet = tmp_path / "sheet.csv"
    result = run("review", spoiled.saved, "--suspects", "--count", 1, "--output", sheet)
    assert "Clear: " in result.out
    header, row = csv.reader(sheet.read_text().splitlines())
    assert row == [str(spoiled.wrong), "red", ""]
    sheet.write_text(f"{','.join(header)}\n{row[0]},red,{answer}\n")
    assert run("update", spoiled.saved, "--answers", sheet, "--output", tmp_path / "mended").status == 0
    model = load_model(tmp_path / "mended")
    assert str(spoiled.wrong) not in [each.path for each in model.suspects()]
    assert decided(model, [spoiled.wrong]) == [None if answer == "unknown" else answer]
    assert model.head.counts == [12, 12 + (answer == "green"), 11 + (answer == "red")]


def test_moving_a_photo_gives_the_model_of_the_clean_folder(spoiled, siglip):
    before = spoiled.model.threshold
    spoiled.model.update(add={"red": [spoiled.wrong]})
    spoiled.wrong.rename(spoiled.folder / "red/0.png")
    clean, _ = fitted(spoiled.folder, siglip)
    assert abs(spoiled.model.threshold - clean.threshold) < abs(before - clean.threshold) / 2


def test_a_wrong_label_from_an_update_is_listed(spoiled, tmp_path):
    added = tiny.save_photos(tmp_path / "more", {"green": tiny.KNOWN["green"]}, 1, seed=9) / "green/0.png"
    spoiled.model.update(add={"blue_sky": [added], "red": [spoiled.wrong]})
    assert Path(spoiled.model.suspects()[0]) == added


def test_moved_photos_are_found_in_the_folder_that_is_given(spoiled, run, tmp_path):
    moved = spoiled.folder.rename(tmp_path / "moved")
    sheet = tmp_path / "sheet.csv"
    assert "were moved" in run("review", spoiled.saved, "--suspects", "--output", sheet).err
    assert run("review", spoiled.saved, moved, "--suspects", "--output", sheet).status == 0
    assert str(moved / "green/wrong.png") in sheet.read_text()


def test_what_cannot_be_judged(spoiled, siglip, run, tmp_path):
    assert "Choose one" in run("review", spoiled.saved, "--suspects", "--random").err
    assert "or --suspects" in run("review", spoiled.saved).err
    (spoiled.saved / "examples.safetensors").unlink()
    with pytest.raises(InputError, match="`suspects` needs the model's examples"):
        load_model(spoiled.saved).suspects()
    one_each = tiny.save_photos(tmp_path / "few", tiny.KNOWN, 1, seed=1)
    assert fitted(one_each, siglip)[0].suspects() == []


@pytest.mark.parametrize("changed", [True, False])
def test_review_says_when_the_conditions_changed(changed, saved, folders, run, tmp_path, monkeypatch):
    review = FewShotDetector.review
    monkeypatch.setattr(FewShotDetector, "review", lambda *a, **k: Review(review(*a, **k), (), changed))
    result = run("review", saved, folders.test, "--output", tmp_path / "sheet.csv")
    assert result.status == 0
    assert ("seems to have changed" in result.out) == changed
