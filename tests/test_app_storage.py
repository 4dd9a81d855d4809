"""A step stores what changed, and Undo and Redo give back the model that it had."""

import json
import shutil

import pytest
import torch

from hf_ood_prompt import InputError
from hf_ood_prompt.app import packing
from hf_ood_prompt.app import project as projects
from hf_ood_prompt.app.opening import open_workspace
from hf_ood_prompt.app.packing import INDEX, Index
from hf_ood_prompt.formats import projects as formats
from hf_ood_prompt.formats.fewshot import saved_examples
from tests.released import IMAGES, SAVED

pytestmark = pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")


@pytest.fixture
def space(saved, tmp_path):
    return open_workspace(tmp_path / "project", str(saved), None)


def restarted(space, **loading):
    space.project.close()
    return open_workspace(space.project.folder, None, None, **loading)


def answer(space, folders, number):
    photo = space.project.store((folders.test / f"red/{number}.png").read_bytes(), "photo.png")
    space.assign([photo], "red")
    space.finish_saving()


def state(space):
    model = space.model
    features = saved_examples(model.examples)[0]["regions"].tolist()
    return model.head.checksum(), model.head.thresholds, model.predict(IMAGES), space.cards, features


def undo(space):
    space.undo(space.project.step.number)


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_undo_and_redo_give_back_every_model_exactly(space, folders):
    states = [state(space)]
    for change in (
        lambda: answer(space, folders, 0),
        lambda: space.set_threshold(-1.25),
        lambda: space.rename("green", "lime"),
        lambda: space.remove_photos(space.cards["red"][-1:]),
        lambda: answer(space, folders, 1),
        lambda: answer(space, folders, 2),
    ):
        change()
        states.append(state(space))
    models = space.project.models.folder
    packed = [file.parent for file in models.glob(f"*/{INDEX}")]
    assert len(packed) == 5 and all(Index.read(folder).left_out for folder in packed)
    assert size(models.with_name("pieces")) < 1.2 * size(models / space.project.step.model)
    for expected in states[-2::-1]:
        undo(space)
        assert state(space) == expected
    space = restarted(space)
    for expected in states[1:]:
        space.project.redo()
        space.reload()
        assert state(space) == expected
    with pytest.raises(InputError, match="nothing to redo"):
        space.project.redo()


def test_an_unsaved_answer_is_redone_and_a_new_step_drops_it(space, folders):
    space.assign([space.project.store((folders.test / "red/0.png").read_bytes(), "photo.png")], "green")
    step, cards = space.project.step, space.cards
    undo(space)
    assert space.project.undone == step and space.cards != cards
    space.project.redo()
    space.reload()
    assert space.cards == cards
    undo(space)
    space.add_class("new")
    assert not restarted(space).project.can_redo


def test_a_certified_model_keeps_all_its_numbers(model, folders, tmp_path):
    model.calibrate(folders.test, unknown=folders.unknown, precision=0.7)
    model.save_pretrained(tmp_path / "model")
    space = open_workspace(tmp_path / "project", str(tmp_path / "model"), None)
    before = state(space)
    space.set_threshold(-1.0)
    space.set_threshold(-2.0)
    assert not Index.read(space.project.models.folder / "1").left_out
    undo(space)
    undo(space)
    assert space.model._rule().certificate and state(space) == before


def test_on_a_machine_that_rounds_otherwise(space, monkeypatch):
    before = space.model.predict(IMAGES)
    space.set_threshold(-1.0)
    space.set_threshold(-2.0)
    whitening = formats._whitening
    monkeypatch.setattr(formats, "_whitening", lambda *given: torch.nextafter(-whitening(*given), torch.ones(1)))
    space.set_threshold(-3.0)
    assert not Index.read(space.project.models.folder / "2").left_out
    for _ in range(3):
        undo(space)
    for found, expected in zip(space.model.predict(IMAGES), before, strict=True):
        assert list(found) == pytest.approx(list(expected), abs=1e-3)


def test_only_pieces_that_nothing_needs_are_deleted(space, folders, monkeypatch):
    monkeypatch.setattr(projects, "MOST_UNDONE", 2)
    models, pieces = space.project.models.folder, space.project.folder / "pieces"
    for number in range(3):
        answer(space, folders, number)
    shutil.copytree(models / "2", models / "mine")
    (pieces / "notes.txt").write_text("mine")
    for number in range(3, 6):
        answer(space, folders, number)
    needed = Index.read(models / "mine").pieces | Index.read(models / "5").pieces
    assert {file.name for file in pieces.iterdir()} == {*needed, "notes.txt"}


@pytest.mark.parametrize("part", ["index", "piece"])
def test_a_damaged_packed_model_gives_way_and_harms_no_later_one(space, folders, part):
    first = state(space)
    for number in range(3):
        answer(space, folders, number)
    models = space.project.models.folder
    own = Index.read(models / "2").pieces - Index.read(models / "1").pieces
    for file in [models / "2" / INDEX] if part == "index" else [models.with_name("pieces") / each for each in own]:
        file.write_bytes(file.read_bytes()[:-9] + b"x" * 9)
    answer(space, folders, 3)
    undo(space)
    undo(space)
    assert space.project.step.model == "3" and "damaged" not in space.project.step.news
    undo(space)
    assert state(space) == first and "damaged" in space.project.step.news and (models / "2" / INDEX).exists()


def test_a_full_disk_while_packing_costs_no_step(space, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    before = state(space)
    monkeypatch.setattr(packing, "replace_file", full)
    space.set_threshold(-1.0)
    space.set_threshold(-2.0)
    assert restarted(space).model.threshold == -2.0
    undo(space)
    undo(space)
    assert state(space) == before


@pytest.mark.parametrize("version", range(1, formats.PROJECT_VERSION + 1))
def test_each_project_format_opens_whole(version, tmp_path):
    folder = shutil.copytree(SAVED / f"project-{version}", tmp_path / "project")
    assert json.loads((folder / "project.json").read_text())["format_version"] == version
    space = open_workspace(folder, None, None, backbone=SAVED / "backbone")
    # These steps pack the models that the earlier release saved.
    space.set_threshold(-5.0)
    space.set_threshold(-6.0)
    space = restarted(space, backbone=SAVED / "backbone")
    undo(space)
    for expected in reversed(json.loads((folder / "expected.json").read_text())):
        undo(space)
        assert (folder / "models" / space.project.step.model / INDEX).exists()
        assert space.cards == expected["cards"] and space.project.step.news == expected["news"]
        assert all(space.project.has(photo) for photos in space.cards.values() for photo in photos)
        for prediction, row in zip(space.model.predict(IMAGES), expected["predictions"], strict=True):
            assert list(prediction) == pytest.approx(row, abs=1e-3)
