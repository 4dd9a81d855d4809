import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from sklearn.metrics import roc_auc_score

from hf_ood_prompt import InputError, OODPromptWarning, drift, load_model
from hf_ood_prompt.analysis import batches, monitoring
from hf_ood_prompt.analysis.two_samples import likeness, p_values, share_change, sizes
from hf_ood_prompt.serving.routes import create_app
from tests import tiny


def simulated(rng, usual, new, strangers=0, lower=0.0):
    """Four classes. The last `strangers` photos are of a fifth thing, and get the usual labels."""
    predicted, scores = rng.integers(4, size=usual + new), rng.normal(size=usual + new).round(1)
    is_stranger = np.arange(usual + new) >= usual + new - strangers
    space = 5 * np.eye(32)[np.where(is_stranger, 4, predicted)] + rng.normal(size=(usual + new, 32))
    kernel = likeness(space / np.linalg.norm(space, axis=1, keepdims=True))
    return p_values(np.arange(usual + new) >= usual, scores - lower * is_stranger, predicted, kernel, 0.1)


@pytest.mark.parametrize(("usual", "new"), [(19, 3), (19, 60), (50, 30)])
def test_false_alarms_come_no_more_often_than_stated(usual, new):
    rng = np.random.default_rng(usual + new)
    # The bound is nearly reached, so allow two standard errors of 150 runs.
    assert np.mean([min(simulated(rng, usual, new).values()) <= 0.1 for _ in range(150)]) <= 0.1 + 0.049


@pytest.mark.parametrize(("strangers", "lower", "test"), [(15, 1.5, "group"), (30, 0, "features"), (100, 1, "scores")])
def test_a_look_alike_is_noticed(strangers, lower, test):
    rng = np.random.default_rng(0)
    assert np.mean([simulated(rng, 100, 100, strangers, lower)[test] <= 0.1 for _ in range(10)]) >= 0.8


@pytest.fixture
def calibrated(model, tmp_path):
    model.calibrate(tiny.save_photos(tmp_path / "usual", tiny.KNOWN, 10, seed=5))
    return model


def test_the_command_says_what_changed(calibrated, folders, run, tmp_path):
    calibrated.update(rename={"red": "<i>red"})
    calibrated.save_pretrained(tmp_path / "model")
    assert run("drift", tmp_path / "model", folders.test).status == 0
    files = ["--json", tmp_path / "a.json", "--report", tmp_path / "a.html"]
    done = run("drift", tmp_path / "model", folders.test, folders.unknown, *files)
    summary, page = json.loads((tmp_path / "a.json").read_text()), (tmp_path / "a.html").read_text()
    assert done.status == 1 and "have drifted" in done.out and summary["drifted"]
    assert str(folders.unknown) in summary["examples"][0]["path"]
    assert "data:image/jpeg" in page and "&lt;i&gt;red" in page and "<i>" not in page
    assert (
        "most of all for '<i>red'"
        in run(
            "drift", tmp_path / "model", tiny.save_photos(tmp_path / "reds", {"red": tiny.KNOWN["red"]}, 20, seed=6)
        ).out
    )


def test_only_new_photos_count_and_only_once(calibrated, folders, tmp_path, monkeypatch):
    copies = shutil.copytree(folders.test, tmp_path / "copies")
    with pytest.warns(OODPromptWarning):
        calibrated.update(unknown=folders.unknown)
        found = drift(calibrated, [folders.test, copies, folders.unknown])
        assert found.summary()["photos"]["new"] == 21
        with pytest.raises(InputError, match="not trained on"):
            drift(calibrated, folders.unknown)
    monkeypatch.setattr(batches, "MOST_PHOTOS", 10)
    with pytest.warns(OODPromptWarning, match="a random 10"):
        assert drift(calibrated, folders.test).summary()["photos"]["new"] == 10


def test_a_missing_reference_is_refused_with_the_mend(model, folders, monkeypatch):
    monkeypatch.setattr(monitoring, "FEWEST_REFERENCE", 1000)
    with pytest.raises(InputError, match="Run `calibrate`"):
        drift(model, folders.test)
    monkeypatch.undo()
    model._set_head(replace(model.head, reference=None))
    with pytest.raises(InputError, match="--reference"):
        drift(model, folders.test)
    assert drift(model, folders.unknown, reference=folders.test).drifted


def test_without_examples_the_scores_and_the_classes_are_tested(calibrated, clip, folders, tmp_path):
    calibrated.save_pretrained(tmp_path / "alone", with_examples=False)
    alone = load_model(tmp_path / "alone", backbone=clip)
    reds = tiny.save_photos(tmp_path / "reds", {"red": tiny.KNOWN["red"]}, 20, seed=6)
    with pytest.warns(OODPromptWarning, match="only the scores and the mix of classes"):
        usual, strange, red = (drift(alone, each).summary() for each in (folders.test, folders.unknown, reds))
    assert not alone.has_examples and list(usual["tests"]) == ["scores", "classes"]
    assert not usual["drifted"] and strange["tests"]["scores"]["drifted"] and red["tests"]["classes"]["drifted"]
    scores = [each.id_score for each in calibrated.predict(tmp_path / "usual")]
    assert usual["photos"] == {"reference": 30, "new": 21}
    assert usual["median_score"]["reference"] == pytest.approx(np.median(scores), abs=1e-3)
    assert red["classes"]["red"] == pytest.approx({"reference": 1 / 3, "new": 1})


def test_sizes_agree_with_scikit_learn_and_newcombe():
    rng = np.random.default_rng(0)
    is_new = np.arange(400) >= 200
    scores = rng.normal(size=400) - is_new
    labels = np.repeat([0, 1, 0, 1], [100, 100, 160, 40])
    for shift, expected in ((0, 0.5), (9, 1)):
        space = rng.normal(size=(400, 8)) + shift * np.eye(8)[is_new.astype(int)]
        found = sizes(is_new, scores, labels, likeness(space / np.linalg.norm(space, axis=1, keepdims=True)))
        assert found["features"] == pytest.approx(expected, abs=0.1)
    assert [found["scores"], found["classes"]] == pytest.approx([roc_auc_score(is_new, -scores), 0.3])
    # Newcombe (1998), example a: 56 of 70 against 48 of 80.
    assert share_change(np.arange(80) < 48, np.arange(70) < 56)["interval"] == pytest.approx([0.0524, 0.3339], abs=1e-4)


@pytest.mark.parametrize(
    ("fault", "usual", "cause"),
    [
        ("black", 0, "show the same picture"),
        ("frozen", 0, "show the same picture"),
        ("frozen", 21, "show the same picture"),
        ("cut", 3, "40 of 43 cannot be read"),
        ("cut", 21, "40 of 61 cannot be read"),
        ("none", 3, "there are 3"),
    ],
)
def test_a_broken_camera_never_passes(fault, usual, cause, saved, folders, run, tmp_path):
    camera = tmp_path / "camera"
    camera.mkdir()
    files = sorted(folders.test.glob("*/*"), key=lambda file: file.name)
    for index, file in enumerate(files[:usual]):
        shutil.copy(file, camera / f"usual{index}.png")
    for index in range(0 if fault == "none" else 40):
        if fault == "black":
            Image.new("RGB", (32, 32)).save(camera / f"{index}.png")
        else:
            (camera / f"{index}.png").write_bytes(files[0].read_bytes()[: 60 if fault == "cut" else None])
    results = [tmp_path / "a.json", tmp_path / "a.html"]
    for file in results:
        file.write_text("stale")
    done = run("drift", saved, camera, "--json", results[0], f"--report={results[1]}")
    assert done.status == 2 and cause in done.err
    assert not results[0].exists() and results[1].read_text() == "stale"


def test_no_failure_looks_like_the_alarm_or_leaves_a_verdict(saved, folders, run, tmp_path, monkeypatch):
    stale = tmp_path / "a.json"
    monkeypatch.setattr("hf_ood_prompt.Drift.save_report", lambda *_: 1 / 0)
    for command in (
        ["drift", saved, tmp_path / "missing"],
        ["drift", saved, folders.test, "--no-such-flag"],
        ["drift", saved, folders.test, "--report", tmp_path / "a.html"],
        ["compare", saved, tmp_path, "--id", folders.test],
    ):
        stale.write_text("stale")
        assert run(*command, "--json", stale).status == 2 and not stale.exists()
    stale.write_text("mine")
    assert run("drift", saved, stale, "--json", stale).status == 2 and stale.read_text() == "mine"
    assert run("drift", saved, stale, "--report", stale).status == 2 and stale.read_text() == "mine"
    assert run("drift", saved, folders.test, "--report", stale).status == 2 and stale.read_text() == "mine"
    assert run("compare", saved, tmp_path, "--id", folders.test, "--report", stale).status == 2
    assert stale.read_text() == "mine"


def serve(model, log, *folders):
    with log.open("ab", buffering=0) as lines, TestClient(create_app(model, log=lines)) as client:
        for folder in folders:
            for file in sorted(folder.glob("*/*")):
                assert client.post("/predict", content=file.read_bytes()).status_code == 200
    return log


def test_a_log_is_tested_like_its_photos(calibrated, folders, tmp_path, monkeypatch):
    log = serve(calibrated, tmp_path / "server.log", folders.test)
    logged, direct = (drift(calibrated, each).summary() for each in (log, folders.test))
    assert not logged["drifted"] and list(logged["tests"]) == ["scores", "classes"]
    assert logged["median_score"] == pytest.approx(direct["median_score"], abs=1e-3)
    assert logged["rejected"]["new"] == np.mean([each.is_ood for each in calibrated.predict(folders.test)])

    foreign = log.read_text().replace(calibrated.fingerprint, "another")
    (tmp_path / "other.jsonl").write_text(foreign)
    with pytest.raises(InputError, match=r"no decision of this model.*another"):
        drift(calibrated, tmp_path / "other.jsonl")
    with pytest.raises(InputError, match="Give logs or photos"):
        drift(calibrated, [log, folders.test])
    (tmp_path / "frozen.log").write_text(log.read_text() + log.read_text().splitlines(keepends=True)[0] * 50)
    with pytest.warns(OODPromptWarning), pytest.raises(InputError, match="51 of 71 show the same picture"):
        drift(calibrated, tmp_path / "frozen.log")

    log.write_text(log.read_text() + foreign + '{"label": "re\n[1]\n')
    serve(calibrated, log, folders.train, tiny.save_photos(tmp_path / "strange", tiny.UNKNOWN, 20, seed=8))
    with pytest.warns(OODPromptWarning, match="21 of the photos are lines of another model"):
        found = drift(calibrated, log)
    assert found.drifted
    assert found.summary()["left_out"] == {"other_model": 21, "unreadable": 2, "copies": 0, "seen": 12}
    found.save_report(tmp_path / "a.html")
    assert "have drifted" in (tmp_path / "a.html").read_text()
    monkeypatch.setattr(batches, "MOST_PHOTOS", 10)
    with pytest.warns(OODPromptWarning, match="the last 10"):
        assert drift(calibrated, log).summary()["rejected"]["new"] == 1


@pytest.mark.slow
def test_train_certify_export_serve_and_monitor(clip, folders, run, tmp_path):
    model, export, log = tmp_path / "model", tmp_path / "export", tmp_path / "server.log"
    sample = tiny.save_photos(tmp_path / "sample", tiny.KNOWN, 15, seed=7)
    for command in (
        ["train", folders.train, "--backbone", clip, "--output", model],
        ["calibrate", model, sample, "--precision", 0.8],
        ["export", model, "--output", export],
    ):
        assert (done := run(*command)).status == 0, done.err
    served = load_model(export)
    serve(served, log, folders.test)
    for command in ([export, log], [model, log], [export, folders.test], [model, folders.test]):
        done = run("drift", *command)
        assert done.status == 0 and "It asks about" in done.out, done.out + done.err
    with pytest.warns(OODPromptWarning, match="no longer asks"):
        (lax := load_model(export)).set_threshold(-100)
    other = serve(lax, tmp_path / "lax.log", folders.test)
    assert [run("drift", export, other, *flags).status for flags in ([], ["--threshold=-100"])] == [2, 0]
    serve(served, log, tiny.save_photos(tmp_path / "strange", tiny.UNKNOWN, 15, seed=8))
    assert [run("drift", each, log).status for each in (export, model)] == [1, 1]
