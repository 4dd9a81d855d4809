import json
import shutil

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
    with pytest.raises(InputError, match="needs two detectors"):
        compare(model, "out", folders.test)


def plain_delong(known, unknown):
    """The p-value for a loss, from every pair of photos."""
    wins = np.diff((known[:, :, None] > unknown[:, None, :]).astype(float), axis=0)[0]
    variance = wins.mean(1).var(ddof=1) / len(wins) + wins.mean(0).var(ddof=1) / wins.shape[1]
    return norm.cdf(wins.mean() / np.sqrt(variance + 1e-18))


@pytest.mark.parametrize(
    ("old", "new", "least", "most"), [(0.98, 0.91, 0.95, 1), (0.98, 0.98, 0, 0.05), (0.8, 0.8, 0, 0.075)]
)
def test_the_auroc_has_the_power_of_delongs_test(old, new, least, most):
    """The last bound is 5%, with two standard errors of 300 runs."""
    rng = np.random.default_rng(0)
    means = np.sqrt(2) * norm.ppf([[old], [new]])
    alarms = []
    for _ in range(300):
        scores = np.sqrt(0.9) * rng.normal(size=220) + np.sqrt(0.1) * rng.normal(size=(2, 220))
        known, unknown = scores[:, :200] + means, scores[:, 200:]
        alarms.append([auroc_difference(known, unknown).p_worse <= 0.05, plain_delong(known, unknown) <= 0.05])
    ours, plain = np.mean(alarms, axis=0)
    assert least <= ours <= most
    assert ours >= plain - 0.03 if new < old else ours <= plain


def test_what_was_not_checked_does_not_pass(saved, folders, run, tmp_path):
    for name, value in (("lax", -1e5), ("strict", 1e5)):
        model = load_model(saved)
        model.set_threshold(value)
        model.save_pretrained(tmp_path / name)
    done = run("compare", tmp_path / "strict", tmp_path / "lax", "--id", folders.test)
    assert done.status == 2 and "--ood" in done.err and "better" not in done.out
    assert run("compare", saved, tmp_path / "strict", "--id", folders.test).status == 1

    cut = shutil.copytree(folders.test, tmp_path / "cut")
    for file in cut.glob("*/[1-9].png"):
        file.write_bytes(file.read_bytes()[:60])
    done = run("compare", saved, tmp_path / "strict", "--id", cut, "--ood", folders.unknown, "--skip-unreadable")
    assert done.status == 2
    assert all(cause in done.err for cause in ("18 cannot be read", "3 usable photos", "points worse in known kept"))


def test_swapped_labels_do_not_pass_on_photos_without_labels(model, saved, folders):
    swapped = load_model(saved)
    for old, new in (("red", "spare"), ("green", "red"), ("spare", "green")):
        swapped.update(rename={old: new})
    with pytest.raises(InputError, match="14 known photos different labels"):
        compare(model, swapped, sorted(folders.test.glob("*/*")), {"other": folders.unknown})


def test_photos_that_either_model_learned_are_left_out(model, saved, folders, tmp_path):
    taught = load_model(saved)
    taught.update(unknown=folders.unknown)
    fresh = tiny.save_photos(tmp_path / "fresh", tiny.UNKNOWN, 5, seed=9)
    for pair in ((model, taught), (taught, model)):
        with pytest.warns(OODPromptWarning, match="10 photos of 'other' were trained on"):
            sets = compare(*pair, folders.train, {"other": [folders.unknown, fresh, fresh]}).summary()["sets"]
        assert [each["photos"] for each in sets] == [24, 10]
        assert sets[1]["left_out"] == {"unreadable": 0, "trained_on": 10, "copies": 10}
    with pytest.raises(InputError, match="were trained on"):
        compare(model, taught, folders.test, {"other": folders.unknown})
