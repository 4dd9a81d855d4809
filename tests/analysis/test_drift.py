import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from hf_ood_prompt import InputError, OODPromptWarning, drift, load_model
from hf_ood_prompt.analysis import monitoring
from hf_ood_prompt.analysis.two_samples import likeness, p_values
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
        with pytest.raises(InputError, match="were trained on"):
            drift(calibrated, folders.unknown)
    monkeypatch.setattr(monitoring, "MOST_PHOTOS", 10)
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
