import shutil
import sqlite3
from contextlib import closing
from itertools import count

import pytest

from hf_ood_prompt import IDLikeCLIP, IDLikeTrainer
from hf_ood_prompt.backbones.base import Backbone
from hf_ood_prompt.formats.fewshot import saved_head
from tests.faults import at_call, at_write, run_child, start
from tests.marks import exhaustive
from tests.tiny import assert_same_predictions

STATUS = {"kill": -9, "ctrl-c": 130, "full disk": 1}
FILES = [
    "README.md",
    "adapter_config.json",
    "adapter_model.safetensors",
    "detector.safetensors",
    "examples.safetensors",
]


def predictions(folder, folders):
    return IDLikeCLIP.from_pretrained(folder).predict(folders.test / "red")


def cached_rows(cache):
    with closing(sqlite3.connect(cache / "embeddings-v2.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return database.execute("SELECT count(*) FROM rows").fetchone()[0]


@pytest.fixture
def retrain(clip, folders, saved, tmp_path):
    """The command that replaces a finished model with that of another seed."""
    shutil.copytree(saved, tmp_path / "model")
    return [
        "train",
        folders.train,
        "--backbone",
        clip,
        "--shots",
        4,
        *("--crops", 8, "--steps", 10),
        "--seed",
        1,
        "--overwrite",
        "--output",
        tmp_path / "model",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("phase", "how"),
    [
        exhaustive(phase, how) if phase in ("training", "checkpoint") and how != "kill" else (phase, how)
        for phase in ("mining", "training", "checkpoint", "saving")
        for how in STATUS
    ],
)
def test_a_fault_in_train_keeps_the_old_model_and_the_command_carries_on(
    how, phase, retrain, run, saved, folders, tmp_path, empty_cache, monkeypatch
):
    folder = retrain[-1]
    fault = {
        "mining": {"fault": at_call, "owner": Backbone, "method": "pixel_features", "number": 11},
        "training": {"fault": at_call, "owner": IDLikeTrainer, "method": "compute_loss", "number": 6},
        "checkpoint": {"fault": at_call, "owner": IDLikeTrainer, "method": "_save_rng_state", "number": 6},
        "saving": {"fault": at_write, "folder": folder, "name": "detector.safetensors", "number": 1},
    }[phase]
    broken = run_child(tmp_path / "log", retrain, how=how, **fault)
    assert broken.status == STATUS[how] and "Traceback" not in broken.output
    assert how != "full disk" or "Free some space" in broken.output
    assert predictions(folder, folders) == predictions(saved, folders)
    assert cached_rows(empty_cache) >= 40

    encoded, embed = [], Backbone.pixel_features
    monkeypatch.setattr(Backbone, "pixel_features", lambda self, x, _: encoded.append(len(x)) or embed(self, x))
    again = run(*retrain)
    assert (again.status, sorted(file.name for file in folder.iterdir())) == (0, FILES)
    assert sum(encoded) == (12 * 9 + 24 - 40 if phase == "mining" else 0)
    if phase != "mining":
        assert f"Carrying on from {folder}/.checkpoints/checkpoint-{10 if phase == 'saving' else 5}" in again.err
    assert run(*retrain[:-1], tmp_path / "unbroken").status == 0
    assert predictions(folder, folders) == predictions(tmp_path / "unbroken", folders) != predictions(saved, folders)


@pytest.mark.slow
def test_a_kill_at_any_write_of_calibrate_leaves_the_old_model_or_the_new(saved, model, folders, run, tmp_path):
    old, new = model.threshold, model.calibrate(folders.test, tpr=0.5).value
    seen = []
    for number in count(1):
        folder = shutil.copytree(saved, tmp_path / str(number))
        command = ["calibrate", folder, folders.test, "--tpr", 0.5]
        status = run_child(tmp_path / "log", command, at_write, how="kill", folder=folder, number=number).status
        seen.append(IDLikeCLIP.from_pretrained(folder).threshold)
        if status == 0:
            break
        assert (status, run(*command).status) == (-9, 0)
        assert sorted(file.name for file in folder.iterdir()) == FILES
    assert seen == [old] * seen.count(old) + [new] * seen.count(new)
    assert min(seen.count(old), seen.count(new)) > 5


@pytest.mark.parametrize("how", ["ctrl-c", "full disk"])
def test_other_faults_in_calibrate_keep_the_old_threshold(how, saved, model, folders, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    details = {"how": how, "folder": folder, "name": "detector.safetensors", "number": 1}
    assert run_child(tmp_path / "log", ["calibrate", folder, folders.test], at_write, **details).status == STATUS[how]
    assert IDLikeCLIP.from_pretrained(folder).threshold == model.threshold


@pytest.mark.slow
def test_two_runs_share_the_cache(clip, run, folders, tmp_path, empty_cache):
    command = ["train", folders.train, "--backbone", clip, "--shots", 4, "--crops", 2, "--words", 10, "--output"]
    for child in [start(tmp_path / f"{name}.log", [*command, tmp_path / name]) for name in "ab"]:
        child.join()
    assert run(*command, tmp_path / "alone").status == 0
    for name in "ab":
        assert "Warning" not in (tmp_path / f"{name}.log").read_text()
        assert_same_predictions(predictions(tmp_path / name, folders), predictions(tmp_path / "alone", folders))
    assert cached_rows(empty_cache) == 12 * 3 + 24 + 36 + 10  # crops and shots, held-out photos, paths, words


def test_a_finished_model_is_not_overwritten_unasked(retrain, run):
    before = {file: file.read_bytes() for file in retrain[-1].iterdir()}
    retrain.remove("--overwrite")
    result = run(*retrain)
    assert (result.status, "--overwrite" in result.err) == (1, True)
    assert {file: file.read_bytes() for file in retrain[-1].iterdir()} == before


def test_the_push_to_repeat_withholds_what_the_failed_one_did(hub, saved, run):
    hub.fail_commits = True
    flags = ["--with-examples", "--private", "--license", "mit"]
    assert run("push", saved, "user/colours", *flags).err.split()[-4:] == flags


def test_a_failed_push_leaves_the_model_and_says_how_to_push_again(hub, retrain, run, clip):
    hub.fail_commits = True
    result = run(*retrain, "--push-to-hub", "user/colours")
    assert result.status == 1
    hub.fail_commits = False
    assert run(*result.err.partition("Push it again with: hf-ood-prompt ")[2].split()).status == 0
    pushed = IDLikeCLIP.from_pretrained("user/colours", backbone=clip)
    kept = IDLikeCLIP.from_pretrained(retrain[-1], with_examples=False)
    assert saved_head(pushed.head)[1] == saved_head(kept.head)[1]


def test_other_files_and_an_edited_card_are_kept(hub, retrain, run, folders):
    folder = retrain[-1]
    for step in (100, 200, 300):
        (folder / f"checkpoint-{step}").mkdir()
    edited = (folder / "README.md").read_text() + "My own notes.\n"
    (folder / "README.md").write_text(edited)
    for command in (retrain, ["calibrate", folder, folders.test]):
        result = run(*command)
        assert (result.status, "was edited" in result.err) == (0, True)
    assert run("push", folder, "user/colours").status == 0
    assert (folder / "README.md").read_text() == hub.files("user/colours")["README.md"].decode() == edited
    assert len(list(folder.glob("checkpoint-*"))) == 3


def test_a_private_push_never_lands_in_a_public_repo(hub, saved, clip, run):
    before = hub.add_repo("user/public", clip)
    result = run("push", saved, "user/public", "--private")
    assert (result.status, "is public" in result.err, hub.head("user/public")) == (1, True, before)
