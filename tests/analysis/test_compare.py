import json

import numpy as np
import pytest
from scipy.stats import binomtest, norm
from sklearn.metrics import roc_auc_score

from hf_ood_prompt import InputError, OODPromptWarning, compare, load_model
from hf_ood_prompt.analysis.paired import auroc_difference, share_difference, verdicts
from tests import tiny


def test_figures_agree_with_scipy_and_scikit_learn():
    old, new = np.repeat([[True, False, True], [False, True, True]], [2, 9, 20], axis=1)
    assert share_difference(old, new).p_better == pytest.approx(binomtest(9, 11, alternative="greater").pvalue)
    assert share_difference(old, new, higher_is_better=False).p_worse == share_difference(old, new).p_better
    reach = 1.96 * np.sqrt((13 / 33 - (7 / 33) ** 2) / 33)
    assert share_difference(old, new).interval == pytest.approx((7 / 33 - reach, 7 / 33 + reach), abs=1e-4)
    assert share_difference(old, old).interval[0] < 0 < share_difference(old, old).interval[1]
    scores = np.random.default_rng(0).integers(5, size=(2, 30)).astype(float)
    found = auroc_difference(scores[:, :12], scores[:, 12:])
    assert [found.old, found.new] == pytest.approx([roc_auc_score(np.arange(30) < 12, each) for each in scores])


@pytest.mark.slow
@pytest.mark.parametrize("count", [8, 30, 200])
@pytest.mark.parametrize("gain", [0, 0.7])
def test_false_alarms_and_intervals_hold(count, gain):
    rng, alarms, covered = np.random.default_rng(count), [], []
    means = np.array([1.5, 1.5 + gain])
    truth = [*np.diff([norm.cdf(means), norm.cdf(means - 0.5)])[:, 0], 0, *np.diff(norm.cdf(means / np.sqrt(2)))]
    for _ in range(400):
        margins, known, unknown = 0.8 * rng.normal(size=(3, 1, count)) + 0.6 * rng.normal(size=(3, 2, count))
        margins, known = margins + means[:, None], known + means[:, None]
        found = [share_difference(*margins > 0), share_difference(*known > 0.5)]
        found += [share_difference(*unknown > 0.5, higher_is_better=False), auroc_difference(known, unknown)]
        alarms.append("worse" in verdicts(found, 0.05))
        covered.append([each.interval[0] <= true <= each.interval[1] for each, true in zip(found, truth, strict=True)])
    assert np.mean(alarms) <= 0.05
    assert np.mean(covered, axis=0).min() >= 0.925  # 95%, less the error of 400 runs


def test_a_trade_is_said_plainly_and_fails_the_gate(saved, folders, run, tmp_path):
    for name, value in (("lax", -1e5), ("strict", 1e5)):
        model = load_model(saved)
        model.set_threshold(value)
        model.save_pretrained(tmp_path / name)
    data = ["--id", folders.test, "--ood", f"<b>\x1b={folders.unknown}"]
    assert run("compare", saved, saved, *data).status == 0
    files = ["--json", tmp_path / "a.json", "--report", tmp_path / "a.html"]
    done = run("compare", tmp_path / "lax", tmp_path / "strict", *data, *files)
    assert done.status == 1 and "\x1b" not in done.out
    assert r"clearly better in unknown accepted (<b>\x1b), but clearly worse in known kept." in done.out
    summary, page = json.loads((tmp_path / "a.json").read_text()), (tmp_path / "a.html").read_text()
    assert (summary["verdict"], len(summary["fixed"]), len(summary["broken"])) == ("mixed", 10, 21)
    assert page.count("data:image/jpeg") == 26 and "16 of 21" in page and "(<b>" not in page


def test_models_may_differ_in_classes_and_backbone(model, siglip, photos, folders, tmp_path):
    other = tiny.train(siglip, photos, tmp_path)
    other.update(remove="green", rename={"red": "Red"})
    with pytest.warns(OODPromptWarning, match="new model has no class 'green', so 7 photos"):
        found = compare(model, other, folders.test, {"other": folders.unknown})
    summary = found.summary()
    assert found.worse and summary["figures"][0]["new"] == pytest.approx(2 / 3)
    assert summary["classes"][0]["name"] == "green" and len(summary["classes"]) == 3
    with pytest.warns(OODPromptWarning, match="were trained on.*flatter the (old|new) model"):
        compare(model, model, folders.train)
    with pytest.raises(InputError, match="needs two detectors"):
        compare(model, "out", folders.test)
