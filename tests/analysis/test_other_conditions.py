"""Known photos from other conditions, and what a threshold costs."""

import csv
import io
import json
import shutil
import warnings

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hf_ood_prompt import InputError, benchmark, drift
from hf_ood_prompt.analysis.drift_result import CONDITIONS_CHANGED
from hf_ood_prompt.app.notices import noticing
from hf_ood_prompt.app.opening import open_workspace
from hf_ood_prompt.fewshot.conditions import Conditions
from tests import tiny


@pytest.fixture(scope="module")
def dim(tmp_path_factory):
    colours = {name: tuple(value * 3 // 4 for value in colour) for name, colour in tiny.KNOWN.items()}
    return tiny.save_photos(tmp_path_factory.mktemp("dim"), colours, 7, seed=5)


def scores_of(model, photos):
    return np.array([each.id_score for each in model.predict(photos)])


@pytest.mark.filterwarnings("ignore")
def test_a_shifted_set_and_several_thresholds(model, saved, folders, dim, run, tmp_path):
    files = ["--json", tmp_path / "out.json", "--report", tmp_path / "out.html"]
    sets = ["--id", folders.test, "--ood", f"near={folders.unknown}", "--shifted", f"<b>dim={dim}"]
    done = run("evaluate", saved, *sets, *files)
    summary = json.loads((tmp_path / "out.json").read_text())
    known, shifted, near = (scores_of(model, each) for each in (folders.test, dim, folders.unknown))
    right = [model.predict(file)[0].label == file.parent.name for file in dim.glob("*/*")]
    figures = summary["shifted"]["<b>dim"]
    assert figures["accepted"] == pytest.approx(np.mean(shifted >= model.threshold))
    assert figures["accuracy"] == pytest.approx(np.mean(right))
    expected = roc_auc_score([1] * len(shifted) + [0] * len(near), [*shifted, *near])
    assert figures["ood"]["near"]["auroc"] == pytest.approx(expected)

    rows = summary["thresholds"]
    assert [row["value"] for row in rows if row["saved"]] == [model.threshold]
    assert len(rows) >= 5 and rows[-1]["id_accepted"] == 1 and rows[-1]["shifted_accepted"]["<b>dim"] >= 0.95
    for row in rows:
        found = [row["id_accepted"], row["shifted_accepted"]["<b>dim"], row["ood_accepted"]["near"]]
        assert found == pytest.approx([np.mean(each >= row["value"] - 1e-4) for each in (known, shifted, near)])
    page = (tmp_path / "out.html").read_text()
    assert all(words in text for words in ("AUROC against near", "dim kept", "(saved)") for text in (done.out, page))
    assert "<b>dim" not in page


def test_shifted_sets_are_read_as_the_id_set_is(model, folders, dim, tmp_path):
    mixed = shutil.copytree(dim, tmp_path / "mixed")
    shutil.copytree(folders.unknown / "grey", mixed / "unknown")
    evaluation = model.evaluate(folders.test, shifted={"mixed": mixed, "bare": sorted(dim.glob("red/*"))})
    counts = evaluation.to_pandas().groupby(["set", "known"]).size()
    assert (counts["mixed", True], counts["bare", True], counts["unknown among mixed", False]) == (21, 7, 5)
    assert evaluation.summary()["shifted"]["bare"]["accuracy"] is None and "Shifted bare" in str(evaluation)
    for shifted, cause in ((dim, "by name"), ({"other": folders.unknown}, "grey")):
        with pytest.raises(InputError, match=cause):
            model.evaluate(folders.test, shifted=shifted)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_benchmark_leaves_held_out_classes_out_of_a_shifted_set(clip, folders, dim):
    options = {"shots": 2, "seeds": 2, "crops": 0, "score": "default"}
    results = benchmark(folders.test, shifted={"dim": dim}, backbone=clip, **options)
    runs = [each["shifted"]["dim"] for each in results.runs]
    assert [each["images"] for each in runs] == [14, 14]
    *_, row = csv.DictReader(io.StringIO(results.to_csv()))
    assert row["shifted"] == "dim" and "Shifted set" in str(results)
    assert float(row["accepted"]) == pytest.approx(np.mean([each["accepted"] for each in runs]))
    assert float(row["auroc"]) == pytest.approx(np.mean([each["ood"]["held-out classes"]["auroc"] for each in runs]))
    with pytest.raises(InputError, match="has no labels"):
        benchmark(folders.test, shifted={"dim": sorted(dim.glob("*/*"))}, backbone="missing", **options)


def test_calibrate_states_the_cost_of_a_lower_threshold(model, saved, folders, run, tmp_path):
    def calibrate(source, *flags):
        done = run("calibrate", source, folders.test, *flags, "--output", tmp_path / "out", "--overwrite")
        assert done.status == 0, done.err
        return done.out

    own = model._adapter.fitted("This").validated().as_look_alike.numpy()
    before = 100 * np.mean(own >= model.threshold)
    assert f"look-alikes accepted: {before:.1f}% -> 100.0%" in calibrate(saved, f"--threshold={own.min() - 1}")
    assert "also accepts more unknown" in calibrate(saved, "--threshold=-1000", "--score", "energy")
    assert "lower threshold" not in calibrate(saved, "--threshold=1000")
    strict = shutil.copytree(tmp_path / "out", tmp_path / "strict")
    assert "unknown photos accepted: 0.0% -> 40.0% of 10" in calibrate(
        strict, "--unknown", folders.unknown, "--fpr", 0.5
    )


@pytest.fixture
def unfamiliar(monkeypatch):
    """The tiny backbone knows no cameras, so every photo is made clear and unfamiliar."""
    judge = Conditions.judge

    def judged(*arguments):
        found = judge(*arguments)
        return found._replace(familiarity=found.familiarity * 0 - 3, gate=found.gate * 0 + 1)

    monkeypatch.setattr(Conditions, "judge", judged)


@pytest.mark.parametrize(("threshold", "advises"), [(1000, True), (-1000, False)])
def test_drift_and_the_app_advise_when_clear_photos_are_rejected(
    threshold, advises, unfamiliar, model, saved, folders, dim, tmp_path
):
    model.set_threshold(threshold)
    with warnings.catch_warnings(action="ignore"):
        found = drift(model, dim, reference=folders.test)
    assert found.summary()["conditions_changed"] == (CONDITIONS_CHANGED in str(found)) == advises

    space = open_workspace(tmp_path / "project", str(saved), None)
    space.set_threshold(threshold)
    photos = [space.project.store(file.read_bytes(), file.name) for file in dim.glob("*/*")]
    with noticing({}) as notices:
        space.review(photos)
    assert any("probably changed" in each and "`" not in each for each in notices) == advises
