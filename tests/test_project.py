"""The app's state, without a browser."""

import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from fastapi.testclient import TestClient

from hf_ood_prompt import InputError, load_model
from hf_ood_prompt.app import project as projects
from hf_ood_prompt.app.opening import open_workspace
from hf_ood_prompt.app.server import create_app
from hf_ood_prompt.app.views import workspace_view
from hf_ood_prompt.fewshot.validation import Validation
from tests import tiny
from tests.released import IMAGES, SAVED

pytestmark = pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")


@pytest.fixture
def space(saved, tmp_path):
    return open_workspace(tmp_path / "project", str(saved), None)


def stored(space, folder):
    return [space.project.store(file.read_bytes(), file.name) for file in sorted(folder.rglob("*.png"))]


@pytest.mark.slow
def test_every_change_is_undone_exactly_also_after_a_restart(space, folders):
    grey, features, history = stored(space, folders.unknown / "grey"), space.model.embed(folders.test), []
    for change in (
        lambda: space.review(stored(space, folders.test)),
        lambda: space.add_class("", grey),
        lambda: space.rename("Class 1", "stone"),
        lambda: space.assign(space.cards["red"][:2], ""),
        lambda: space.remove_photos(grey),
        lambda: space.use_name("stone"),
        lambda: space.set_threshold(-2.0),
        lambda: space.remove_class("green"),
    ):
        history.append((workspace_view(space), space.model.predict_embeddings(features)))
        change()
    assert {name: len(photos) for name, photos in space.cards.items()} == {"blue_sky": 12, "red": 10, "stone": 0, "": 2}
    space.project.close()
    space = open_workspace(space.project.folder, None, None)
    with pytest.raises(InputError, match="nothing was undone"):
        space.undo(1)
    for view, predictions in reversed(history):
        space.undo(space.project.step.number)
        assert (workspace_view(space), space.model.predict_embeddings(features)) == (view, predictions)
    space.add_class("drops what Redo would restore")
    assert len(list((space.project.folder / "models").iterdir())) == 1


def test_redo_and_a_restart_give_the_same_hand_set_strictness(space, folders):
    space.set_threshold(-0.5)
    space.add_class("stone", stored(space, folders.unknown / "grey"))
    expected = workspace_view(space)
    assert space.model.threshold != -0.5 and space.project.step.unsaved
    space.project.close()
    space = open_workspace(space.project.folder, None, None)
    assert workspace_view(space) == expected
    space.undo(space.project.step.number)
    assert space.model.threshold == -0.5
    with pytest.raises(InputError, match="nothing was redone"):
        space.redo(expected["step"])
    space.redo(space.project.step.number)
    assert workspace_view(space) == expected


def test_the_last_fifty_changes_can_be_undone(tmp_path):
    space = open_workspace(tmp_path, None, None)
    for number in range(53):
        space.add_class(f"kind {number}")
    for _ in range(50):
        space.undo(space.project.step.number)
    assert list(space.cards) == ["kind 0", "kind 1", "kind 2", ""]
    with pytest.raises(InputError, match="nothing was undone"):
        space.undo(space.project.step.number)


def test_a_step_that_cannot_be_saved_is_not_shown(space, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(projects, "replace_file", full_disk)
    with pytest.raises(OSError, match="No space"):
        space.rename("red", "Red")
    assert list(space.cards) == [*tiny.KNOWN, ""]


def test_an_answer_outlives_a_kill_before_its_model_is_saved(space, folders):
    first, second, third = stored(space, folders.unknown / "grey")[:3]
    features, folder = space.model.embed(folders.test), space.project.folder

    def state(space):
        return workspace_view(space), space.model.predict_embeddings(features)

    space.assign([first], "")
    before = state(space)
    space.add_class("stone", [second, third])
    assert not (folder / "models" / str(space.project.step.number)).exists()
    space.project.close()
    restarted = open_workspace(folder, None, None)
    assert state(restarted) == state(space)
    restarted.undo(restarted.project.step.number)
    assert state(restarted) == before


def test_an_answer_whose_model_cannot_be_saved_is_kept_and_saved_later(space, folders, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    space.assign(grey := stored(space, folders.unknown / "grey"), "")
    with monkeypatch.context() as patch:
        patch.setattr(projects, "replace_file", full_disk)
        with pytest.raises(OSError, match="No space"):
            space.rename("red", "Red")
    assert space.cards[""] == grey and "red" in space.cards
    space.add_class("later")
    assert not any(step.unsaved for step in space.project.steps)
    space.reload()
    assert space.cards[""] == grey


def test_a_new_threshold_is_shown_without_validating_again(space, monkeypatch):
    fresh = Validation.of(space.model.head, space.model.examples, 0.95, default_only=True)
    held_out = sorted(fresh.scores["default"][: fresh.calibration_count].tolist())
    monkeypatch.setattr(Validation, "of", lambda *_, **__: pytest.fail("It validated again."))
    value = (held_out[1] + held_out[2]) / 2
    space.set_threshold(value)
    shown = workspace_view(space)["threshold"]
    assert shown["value"] == value and f"it keeps {len(held_out) - 2}." in shown["text"]
    assert space.model.head.reference.scores == pytest.approx(held_out, abs=1e-4)


@pytest.mark.parametrize(("version", "model_version"), [(1, 3), (2, 4)])
def test_an_old_project_opens_decides_as_before_and_can_be_changed(version, model_version, folders, tmp_path):
    folder = tmp_path / "project"
    old = shutil.copytree(SAVED / f"v{model_version}-default", folder / "models/1")
    step = {"number": 1, "news": "", "warnings": [], "model": "1", "waiting": {}, "pool": [], "questions": []}
    if version == 2:
        step["unsaved"] = {}
    saved = {"format_version": version, "origin": None, "last_number": 1, "steps": [step]}
    (folder / "project.json").write_text(json.dumps(saved))
    expected = [
        pytest.approx(row, abs=1e-3)
        for row in json.loads((old / "expected.json").read_text())["predictions"]["default"]
    ]

    space = open_workspace(folder, None, None, backbone=SAVED / "backbone")
    cards = space.cards
    assert list(map(list, space.model.predict(IMAGES))) == expected
    assert workspace_view(space)["threshold"]["value"] == space.model.threshold
    assert all(cards[name] for name in space.model.class_names)
    grey = stored(space, folders.unknown / "grey")
    space.add_class("stone", grey)
    space.finish_saving()
    space.project.close()

    space = open_workspace(folder, None, None, backbone=SAVED / "backbone")
    assert sorted(space.cards["stone"]) == sorted(grey)
    assert {(each.label, each.is_ood) for each in space.model.predict(folders.unknown / "grey")} == {("stone", False)}
    space.undo(space.project.step.number)
    assert space.cards == cards and list(map(list, space.model.predict(IMAGES))) == expected


def test_try_and_review_are_not_sure_of_the_same_photos(space, folders):
    pool = [*stored(space, folders.test), *stored(space, folders.unknown / "grey")]
    files = list(map(space.project.photo, pool))
    space.review(pool)
    space.set_threshold(float(np.median([each.id_score for each in space.model.predict(files)])))
    client = TestClient(create_app(space), "http://localhost", headers={"x-app": "1"})
    tried = [client.post("/api/try", content=file.read_bytes()).json() for file in files]
    reviewed = client.get("/api/state").json()["sorted"]
    assert [(each["label"], each["unsure"]) for each in tried] == [(each["label"], each["unsure"]) for each in reviewed]
    expected = [
        abs(each.id_score - space.model.threshold) < 0.25 or (not each.is_ood and each.confidence < 0.6)
        for each in space.model.predict(files)
    ]
    assert [each["unsure"] for each in tried] == expected and set(expected) == {True, False}


def test_the_download_has_no_examples_and_no_local_path(space, clip, folders, tmp_path, tmp_path_factory):
    with zipfile.ZipFile(io.BytesIO(space.archive())) as archive:
        archive.extractall(tmp_path / "download")
    folder = tmp_path / "download/model"
    content = b"".join(file.read_bytes() for file in folder.iterdir())
    assert not (folder / "examples.safetensors").exists()
    private = [tmp_path_factory.getbasetemp().name, folders.train.parent.name]
    private += [photo.digest for photo in space.model.examples.photos]
    assert [each for each in private if each.encode() in content] == []
    downloaded = load_model(folder, backbone=clip)
    assert not downloaded.has_examples and downloaded.predict(folders.test) == space.model.predict(folders.test)


def test_an_answer_that_hurts_a_class_is_named(space, tmp_path):
    space.add_class("rose", stored(space, tiny.save_photos(tmp_path / "rose", {"rose": tiny.KNOWN["red"]}, 30, 8)))
    assert "“red” got worse" in space.project.step.warnings[0]
    with pytest.raises(InputError, match="no class “gone” any more"):
        space.assign(space.cards["red"][:1], "gone")


def test_many_photos_all_stay_on_their_cards(clip, tmp_path):
    space = open_workspace(tmp_path / "project", None, None, backbone=clip)
    for name in ("red", "green"):
        space.add_class(name, stored(space, tiny.save_photos(tmp_path / name, {name: tiny.KNOWN[name]}, 26, 1)))
    space.add_class("later")
    before = {name: sorted(photos) for name, photos in space.cards.items()}
    space.train()
    assert {name: sorted(photos) for name, photos in space.cards.items()} == before
    assert space.model.predict(tiny.photo(tiny.KNOWN["red"], np.random.default_rng(5)))[0].label == "red"


def test_a_project_is_never_taken_over(space, saved, tmp_path):
    folder = space.project.folder
    with pytest.raises(InputError, match="Another app"):
        open_workspace(folder, None, None)
    with pytest.raises(InputError, match="holds other files"):
        open_workspace(tmp_path, None, None)
    space.project.close()
    space.model.save_pretrained(tmp_path / "other")
    with pytest.raises(InputError, match="holds other work"):
        open_workspace(folder, str(tmp_path / "other"), None)
    (folder / "project.json").write_text(json.dumps({"format_version": 9}))
    with pytest.raises(InputError, match="Upgrade"):
        open_workspace(folder, None, None)


def test_the_work_goes_on_after_the_model_that_began_it_was_saved_over(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save_pretrained("start")
    space = open_workspace(None, "start", None)
    space.rename("red", "tomato")
    space.model.save_pretrained("start")
    space.rename("green", "leaf")
    space.project.close()
    assert open_workspace(None, "start", None).model.class_names == ["blue_sky", "leaf", "tomato"]


def test_a_model_that_cannot_be_taught_starts_no_project(clip, photos, tmp_path):
    tiny.train(clip, photos, tmp_path, {"recipe": "locoop"}, crops=2, max_steps=1).save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match="--read-only"):
        open_workspace(tmp_path / "project", str(tmp_path / "model"), None)
    assert not (tmp_path / "project").exists()
