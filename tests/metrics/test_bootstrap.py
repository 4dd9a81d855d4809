import numpy as np
import pytest
from scipy.stats import binom, bootstrap

from hf_ood_prompt.metrics import auroc, fpr_at_tpr
from hf_ood_prompt.metrics.bootstrap import detection_intervals, share_interval
from hf_ood_prompt.metrics.selective import risk_coverage_curve


def test_intervals_match_scipy():
    rng = np.random.default_rng(0)
    sets = rng.normal(1.5, 1, 200).round(1), rng.normal(0, 1, 150).round(1)
    intervals = detection_intervals(*sets)
    for name, metric, tolerance in (("auroc", auroc, 0.01), ("fpr_at_tpr", fpr_at_tpr, 0.04)):
        reference = bootstrap(sets, metric, n_resamples=500, vectorized=False, method="percentile", rng=rng)
        assert intervals[name] == pytest.approx(list(reference.confidence_interval), abs=tolerance)
    assert share_interval(np.arange(200) < 180) == pytest.approx(
        np.array(binom.interval(0.95, 200, 0.9)) / 200, abs=0.006
    )


def test_risk_against_coverage_by_hand():
    coverage, risk = risk_coverage_curve(np.array([0.5, 0.9, 0.5, 0.1]), np.array([False, True, True, False]))
    assert coverage.tolist() == [0.25, 0.5, 0.75, 1]
    assert risk.tolist() == pytest.approx([0, 0.5 / 2, 1 / 3, 2 / 4])
