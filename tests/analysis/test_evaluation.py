import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from hf_ood_prompt import load_model
from hf_ood_prompt.analysis.summary import summary_text, with_interval
from hf_ood_prompt.detection.certificate import Certificate
from tests.released import SAVED


def assert_share(figures, key, hits):
    assert figures[key] == pytest.approx(hits.mean())
    assert figures[f"{key}_interval"] == pytest.approx(list(binomtest(int(hits.sum()), len(hits)).proportion_ci()))


def test_figures_by_class_and_by_subfolder(model, folders, tmp_path):
    near = shutil.copytree(folders.unknown, tmp_path / "near")
    shutil.copytree(folders.test / "red", near / "alike/deep"), shutil.copy(near / "grey/0.png", near)
    evaluation = model.evaluate(folders.test, {"near": near, "flat": near / "grey"})
    summary, frame, text = evaluation.summary(), evaluation.to_pandas(), str(evaluation)
    others = frame[frame["set"] == "near"]
    for row in summary["classes"]:
        own = frame[frame["label"] == row["name"]]
        assert_share(row, "accuracy", own["predicted"] == row["name"])
        assert_share(row, "accepted", own["accepted"])
        assert row["ood_accepted_as_it"]["near"] == (others["accepted"] & (others["predicted"] == row["name"])).sum()
    first, *rest = summary["ood"]["near"]["folders"]
    assert (first["name"], first["closest_class"], len(rest)) == ("alike", "red", 3)
    assert_share(first, "accepted", others[others["path"].str.contains("alike")]["accepted"])
    assert not summary["ood"]["flat"]["folders"] and summary["decisions"] is None
    assert "alike" in text and "blue_sky" in text and str(tmp_path) not in json.dumps(summary)
    assert "[100.0, 100.0]" not in text and "[0.0, 0.0]" not in text
    assert with_interval(1, [0.99999, 1]) == "100.0 [99.9, 100.0]"

    many = replace(evaluation, class_names=[*model.class_names, *map(str, range(997))])
    whole, many.brief = many.summary(), True
    stored = many.summary()
    assert (len(whole["classes"]), len(stored["classes"])) == (1000, 10) and "alike" not in json.dumps(stored)
    assert "The worst 10 of 1,000" in summary_text(stored)


def test_a_certificate_adds_the_share_asked_and_the_precision(model, folders, tmp_path):
    threshold, middle = model.head.thresholds["default"], np.median([p.id_score for p in model.predict(folders.test)])
    certificate = Certificate(0.9, 0.05, bar=0.3, centre=float(middle), spread=0.01)
    model._set_head(replace(model.head, thresholds={"default": replace(threshold, certificate=certificate)}))
    evaluation = model.evaluate(folders.test, {"twins": folders.test / "red", "other": folders.unknown})
    frame, decisions = evaluation.to_pandas(), evaluation.summary()["decisions"]
    predictions = model.predict(list(frame["path"]))
    assert list(frame["action"]) == list(map(model.action, predictions)) and frame["action"].nunique() == 3
    assert list(frame["confidence"]) == pytest.approx([p.confidence for p in predictions], abs=1e-4)
    assert_share(decisions, "asked", frame["action"] == "ask")
    assert_share(decisions, "precision", (frame["label"] == frame["predicted"])[frame["action"] == "accept"])
    evaluation.save_report(tmp_path / "report.html")
    assert all("certified precision is 90.0%" in t for t in (str(evaluation), (tmp_path / "report.html").read_text()))


def test_an_own_score_keeps_its_column_and_no_threshold_is_needed(model, folders, tmp_path):
    evaluation = model.evaluate(folders.test, {"o": folders.unknown}, score={"confidence": lambda x: [7.0] * len(x)})
    evaluation.thresholds = {}
    frame = evaluation.to_pandas()
    assert (frame["confidence"] == 7).all() and frame["action"].isna().all() and "grey" in str(evaluation)
    evaluation.save_report(tmp_path / "report.html")


@pytest.mark.parametrize("name", ["v1-default", "v1-longtail"])
def test_old_summaries_still_print(name):
    assert "accuracy 100.0 [" in summary_text(load_model(SAVED / name, backbone=SAVED / "backbone").head.results)
