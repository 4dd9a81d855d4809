import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from transformers import pipeline

from hf_ood_prompt import InputError, OODPromptWarning, export_onnx, load_model
from hf_ood_prompt.analysis import certifying
from hf_ood_prompt.analysis.certifying import RISK, certify, mixed
from hf_ood_prompt.detection.certificate import Certificate
from tests import tiny

RULE = Certificate(0.9, RISK, 0, 0, 1)


@pytest.mark.parametrize("count", [80, 600])
@pytest.mark.parametrize("slope", [0, 0.3])
def test_it_fails_no_more_often_than_it_states(count, slope, monkeypatch):
    """A photo of sureness s is right with probability 0.89 + slope * (s - 0.65), so the true precision is known."""
    monkeypatch.setattr(certifying, "_shortfall", lambda *_: "")
    rng, failures, certified = np.random.default_rng(count), 0, 0
    for _ in range(300):
        sureness = rng.random(count)
        right = rng.random(count) < 0.89 + slope * (sureness - 0.65)
        try:
            bar = max(0, certify(RULE, sureness, right, np.zeros(count, bool)).bar)
        except InputError:
            continue
        certified += 1
        failures += 0.89 + slope * ((1 + bar) / 2 - 0.65) < 0.9
    assert failures / 300 <= RISK and (certified > 150) == (count == 600 and slope > 0)


def test_it_holds_for_another_share_of_unknown_photos():
    """Known photos are uniform in sureness and right; unknown ones lie in the lower half."""
    rng, failures, is_unknown = np.random.default_rng(0), 0, np.arange(1200) >= 1000
    for _ in range(200):
        rows, sureness = mixed(is_unknown, 0.4), rng.random(1200) * np.where(is_unknown, 0.5, 1)
        bar = certify(RULE, sureness[rows], ~is_unknown[rows], np.zeros(500, bool)).bar
        failures += 0.6 * (1 - bar) / (0.6 * (1 - bar) + 0.4 * max(0, 1 - bar / 0.5)) < 0.9
    assert is_unknown[rows].mean() == 0.4 and failures / 200 <= RISK


def test_the_shortfall_says_what_would_do():
    def attempt(count, precision=0.95):
        return certify(
            replace(RULE, precision=precision), np.linspace(0.5, 1, count), np.ones(count, bool), np.zeros(count, bool)
        )

    with pytest.raises(InputError, match="Nothing was changed") as refusal:
        attempt(20)
    now, more = map(int, re.search(r"certify (\d+)% now.*about (\d+) more", str(refusal.value)).groups())
    assert now / 100 <= binomtest(20, 20, alternative="greater").proportion_ci(0.9).low < now / 100 + 0.04
    assert attempt(20, now / 100).automatic == attempt(20 + more).automatic == 1
    with pytest.raises(InputError, match="unlikely to help"):
        certify(RULE, np.linspace(0, 1, 100), np.arange(100) % 2 == 0, np.zeros(100, bool))


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    """With look-alikes that a low threshold accepts."""
    root = tmp_path_factory.mktemp("camera")
    return tiny.save_photos(root / "frames", tiny.KNOWN | {"unknown": (220, 70, 90)}, 25, seed=11)


@pytest.mark.slow
def test_the_action_reaches_every_use_and_lapses_with_a_change(run, model, camera, tmp_path):
    model.set_threshold(-1e5)
    model.save_pretrained(tmp_path / "m")
    assert {why.action for why in model.explain(camera)} == {"accept"}
    sheet = tmp_path / "sample.csv"
    run("review", tmp_path / "m", camera, "--random", "--count", 90, "--output", sheet)
    header, *rows = csv.reader(sheet.read_text().splitlines())
    assert len({path for path, *_ in rows}) == 90
    sheet.write_text(
        "\n".join(map(",".join, [header, *([path, guess, path.split("/")[-2]] for path, guess, _ in rows)]))
    )
    refused = run("calibrate", tmp_path / "m", sheet, "--precision", 0.99)
    assert refused.status == 1 and "more photos" in refused.err
    assert "decided automatically" in run("calibrate", tmp_path / "m", sheet, "--precision", 0.85).out
    assert "right at least 85% of the time" in (tmp_path / "m/README.md").read_text()

    model = load_model(tmp_path / "m", device="cpu")
    files = sorted(camera.glob("*/*"))
    actions = [why.action for why in model.explain(files)]
    assert "accept" not in actions[75:] and actions[:75].count("accept") > 75 / 2 and "ask" in actions
    printed = run("predict", tmp_path / "m", *files, "--format", "jsonl", "--copy-to", tmp_path / "sorted").out
    assert [json.loads(line)["action"] for line in printed.splitlines()] == actions
    assert len(list((tmp_path / "sorted/_ask").iterdir())) == actions.count("ask")
    assert [row["action"] for row in pipeline("ood-detection", model=model)(files[-2:])] == actions[-2:]
    export_onnx(model, tmp_path / "export")
    exported = [why.action for why in load_model(tmp_path / "export").explain(files)]
    assert sum(ours != theirs for ours, theirs in zip(actions, exported, strict=True)) <= 1  # The bar lies on a photo.

    model.update(rename={"red": "Red"})
    assert model.explain(files[-1])[0].action == actions[-1]
    with pytest.warns(OODPromptWarning, match="85% is withdrawn"):
        model.update(unknown=files[-2])
    assert model.explain(files[-1])[0].action == "accept"


def test_a_precision_needs_labels_and_leaves_the_threshold(model, folders, camera):
    before = model.threshold
    with pytest.raises(InputError, match="need labels"):
        model.calibrate(folders.test / "red", precision=0.8)
    threshold = model.calibrate(camera, unknown=folders.unknown, precision=0.8, unknown_share=0.1)
    assert (threshold.value, threshold.certificate.photos) == (before, 83) and threshold.guaranteed
    with pytest.warns(OODPromptWarning, match="withdrawn"):
        model.set_threshold(0)


def test_a_threshold_on_doubtful_photos_says_what_it_rests_on(run, saved, folders, tmp_path):
    model = load_model(saved)
    assert not model.calibrate([folders.test, folders.unknown], all_known=True).guaranteed
    model.update(negatives="wolf")
    model.save_pretrained(tmp_path)
    assert "only if every one of them is of a known class" in (tmp_path / "README.md").read_text()
