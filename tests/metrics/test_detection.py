from fractions import Fraction
from itertools import pairwise
from math import inf, nan

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from hf_ood_prompt.errors import InputError
from hf_ood_prompt.metrics import aupr_in, aupr_out, auroc, detection_error, detection_metrics, fpr_at_tpr, roc_points


def sweep(positives, negatives):
    """(true positives, false positives) at each threshold, from accepting nothing to accepting everything."""
    thresholds = sorted({*positives, *negatives}, reverse=True)
    return [(0, 0)] + [(sum(s >= t for s in positives), sum(s >= t for s in negatives)) for t in thresholds]


def precision_by_hand(positives, negatives):
    counts = sweep(positives, negatives)
    steps = pairwise(counts)
    return sum((tp - before) * tp / (tp + fp) for (before, _), (tp, fp) in steps) / len(positives)


def fpr_by_hand(positives, negatives, tpr):
    return next(fp for tp, fp in sweep(positives, negatives) if Fraction(tp, len(positives)) >= tpr) / len(negatives)


@pytest.mark.parametrize("seed", range(25))
def test_metrics_match_counting_by_hand_with_ties_and_infinities(seed):
    rng = np.random.default_rng(seed)
    levels = [-inf, inf, *rng.normal(size=rng.integers(1, 12))]
    inside, outside = (rng.choice(levels, rng.integers(1, 41)).tolist() for _ in range(2))
    flipped = [-s for s in outside], [-s for s in inside]
    tpr = Fraction(int(rng.integers(1, 21)), 20)
    points = [(fp / len(outside), tp / len(inside)) for tp, fp in sweep(inside, outside)]

    assert detection_metrics(inside, outside, float(tpr)) == pytest.approx(
        {
            "auroc": np.mean([(a > b) + (a == b) / 2 for a in inside for b in outside]),
            "aupr_in": precision_by_hand(inside, outside),
            "aupr_out": precision_by_hand(*flipped),
            "fpr_at_tpr": fpr_by_hand(inside, outside, tpr),
            "detection_error": min((1 - t + f) / 2 for f, t in points),
        }
    )
    assert fpr_at_tpr(inside, outside, float(tpr), positive="ood") == fpr_by_hand(*flipped, tpr)
    assert list(zip(*roc_points(inside, outside), strict=True)) == points


def test_ranking_first_leaves_scikit_learns_results_unchanged():
    rng = np.random.default_rng(0)
    inside, outside = rng.normal(1, size=500).round(1), rng.normal(size=300).round(1)
    is_id, scores = np.arange(800) < 500, np.concatenate([inside, outside])
    assert auroc(inside, outside) == pytest.approx(roc_auc_score(is_id, scores))
    assert aupr_in(inside, outside) == pytest.approx(average_precision_score(is_id, scores))
    assert aupr_out(inside, outside) == pytest.approx(average_precision_score(~is_id, -scores))


@pytest.mark.parametrize(("count", "tpr", "kept"), [(20, 0.95, 19), (21, 0.95, 20), (100, 0.07, 7), (10, 1 - 0.7, 3)])
def test_fpr_is_read_at_the_first_threshold_that_reaches_the_tpr(count, tpr, kept):
    # With equal sets the ROC curve is the diagonal, so the FPR tells how many ID scores were kept.
    assert fpr_at_tpr(range(count), range(count), tpr) == kept / count


def test_perfect_and_useless_scores():
    assert list(detection_metrics([2, 3], [0, 1]).values()) == [1, 1, 1, 0, 0]
    assert list(detection_metrics([1, 1, 1], [1]).values()) == [0.5, 0.75, 0.25, 1, 0.5]


def test_scores_that_float32_would_tie_stay_apart():
    assert auroc([1 - 1e-12], [1 - 2e-12]) == 1


@pytest.mark.parametrize(
    "convert",
    [
        np.float16,
        lambda scores: torch.tensor(scores, dtype=torch.bfloat16, requires_grad=True),
        lambda scores: list(torch.tensor(scores, requires_grad=True)),
    ],
)
def test_arrays_and_tensors_give_python_floats(convert):
    results = detection_metrics(convert([1.0, 3.0]), convert([0.0, 2.0]))
    assert results == detection_metrics([1, 3], [0, 2])
    assert {type(value) for value in results.values()} == {float}


@pytest.mark.parametrize("metric", [auroc, aupr_in, aupr_out, fpr_at_tpr, detection_error, roc_points])
@pytest.mark.parametrize(
    ("bad", "message"), [([], "at least one"), ([1, nan], "NaN"), ([[1, 2]], "flat"), (1, "flat"), (["a"], "numbers")]
)
def test_bad_scores_are_refused(metric, bad, message):
    for arguments in ((bad, [0]), ([0], bad)):
        with pytest.raises(InputError, match=message):
            metric(*arguments)


@pytest.mark.parametrize("options", [{"tpr": 95}, {"tpr": 0}, {"tpr": nan}, {"positive": "in"}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        fpr_at_tpr([1], [0], **options)
