import numpy as np
import pytest
from scipy.stats import binomtest, bootstrap, norm

from hf_ood_prompt.metrics import auroc, fpr_at_tpr
from hf_ood_prompt.metrics.bootstrap import detection_intervals, share_interval
from hf_ood_prompt.metrics.selective import risk_coverage_curve


def test_intervals_match_scipy():
    rng = np.random.default_rng(0)
    sets = rng.normal(1.5, 1, 1000).round(1), rng.normal(0, 1, 800).round(1)
    intervals = detection_intervals(*sets)
    for name, metric, tolerance in (("auroc", auroc, 0.01), ("fpr_at_tpr", fpr_at_tpr, 0.04)):
        reference = bootstrap(sets, metric, n_resamples=200, vectorized=False, method="percentile", random_state=rng)
        assert intervals[name] == pytest.approx(list(reference.confidence_interval), abs=tolerance)
    for hits, count in ((180, 200), (20, 20), (0, 3), (1, 1)):
        assert share_interval(np.arange(count) < hits) == pytest.approx(list(binomtest(hits, count).proportion_ci()))


def test_intervals_hold_for_few_photos_that_are_often_all_right(monkeypatch):
    monkeypatch.setattr("hf_ood_prompt.metrics.bootstrap.RESAMPLES", 200)
    rng = np.random.default_rng(0)
    truth = {"auroc": norm.cdf(3 / 2**0.5), "fpr_at_tpr": norm.sf(3 + norm.ppf(0.05))}
    draws = [detection_intervals(rng.normal(3, 1, 15), rng.normal(0, 1, 10)) for _ in range(60)]
    for name, value in truth.items():
        assert np.mean([each[name][0] <= value <= each[name][1] for each in draws]) >= 0.95
    # With so many known photos, only the 20 unknown ones are in doubt.
    perfect, exact = detection_intervals(np.ones(2000), np.zeros(20)), binomtest(20, 20).proportion_ci().low
    assert perfect["auroc"] == [pytest.approx(exact, abs=0.04), 1]
    assert perfect["fpr_at_tpr"] == [0, pytest.approx(1 - exact, abs=0.04)]


def test_risk_against_coverage_by_hand():
    coverage, risk = risk_coverage_curve(np.array([0.5, 0.9, 0.5, 0.1]), np.array([False, True, True, False]))
    assert coverage.tolist() == [0.25, 0.5, 0.75, 1]
    assert risk.tolist() == pytest.approx([0, 0.5 / 2, 1 / 3, 2 / 4])
