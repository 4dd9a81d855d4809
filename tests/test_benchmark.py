import csv
import json

import numpy as np
import pytest

from hf_ood_prompt import benchmark, load_images
from tests import tiny


@pytest.mark.slow
def test_a_run_is_a_training_and_an_evaluation(clip, model, folders):
    unknown, own = {"other": folders.unknown}, {"mine": lambda features: features[:, 0]}
    (run,) = benchmark(folders.train, folders.test, unknown, shots=4, seeds=1, backbone=clip, score=own).runs
    expected = model.evaluate(folders.test, unknown, score=["energy", own]).summary()["ood"]["other"]["scores"]
    scores = run["ood"]["other"]["scores"]
    assert [scores[name]["auroc"] for name in expected] == [figures["auroc"] for figures in expected.values()]
    assert {"gl_mcm", "neglabel", "relative_mahalanobis"} < scores.keys()


@pytest.mark.slow
def test_labelled_folders_alone_hold_each_class_out_once(run, clip, tmp_path):
    data = tiny.save_photos(tmp_path / "data", tiny.KNOWN | tiny.UNKNOWN, 6, seed=0)
    files = [part for kind in ("json", "csv", "markdown") for part in (f"--{kind}", tmp_path / kind)]
    flags = ["--shots", "2,1", "--crops", 0, "--score", "default", "--score", "knn", "--plot", tmp_path / "plot.png"]
    result = run("benchmark", data, "--backbone", clip, *flags, *files)
    assert (result.status, result.out) == (0, (tmp_path / "markdown").read_text()) and "trained on" not in result.err
    runs = [each for each in json.loads((tmp_path / "json").read_text())["runs"] if each["shots"] == 2]
    assert (
        sorted(name for each in runs for name in each["held_out_classes"]) == load_images(data).features["label"].names
    )
    assert all(each["id"]["images"] == 4 * (5 - len(each["held_out_classes"])) for each in runs)
    aurocs = [each["ood"]["held-out classes"]["scores"]["mcm"]["auroc"] for each in runs]
    (row,) = (r for r in csv.DictReader((tmp_path / "csv").open()) if (r["shots"], r["score"]) == ("2", "mcm"))
    assert [float(row["auroc"]), float(row["auroc_std"])] == pytest.approx([np.mean(aurocs), np.std(aurocs, ddof=1)])
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_what_cannot_be_measured_is_refused_before_the_backbone_loads(run, folders):
    for arguments, cause in (([folders.unknown], "at least 3 classes"), ([folders.test, "--shots", 7], "no photos of")):
        assert cause in run("benchmark", *arguments, "--backbone", "missing").err
