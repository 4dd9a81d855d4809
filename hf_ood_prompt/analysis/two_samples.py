"""Permutation tests of whether new photos come from the same source as reference photos.

All but `is_new` is computed on the two sets pooled, so each test is exact, however few the photos.
The tests of the features and of a low-scoring group use the maximum mean discrepancy.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import binomtest, monte_carlo_test, rankdata

from .paired import share_below

Statistic = Callable[[np.ndarray], np.ndarray]


def lowness(scores: np.ndarray) -> np.ndarray:
    """Savage's weights: by rank, and largest for the few lowest scores."""
    return -np.log(rankdata(scores) / (len(scores) + 1)).astype(np.float32)


def likeness(space: np.ndarray) -> np.ndarray:
    """[N, N] of unit rows. Squared, so that a few close pairs outweigh many distant ones."""
    kernel = np.square((space @ space.T).clip(min=0), dtype=np.float32)
    np.fill_diagonal(kernel, 0)
    return kernel


def sizes(is_new: np.ndarray, scores: np.ndarray, predicted: np.ndarray, kernel: np.ndarray | None) -> dict[str, float]:
    """How large the change is. No change gives about 0.5 for the scores and features, and near 0 for the classes."""
    weights = np.where(is_new, 1 / is_new.sum(), -1 / (~is_new).sum())
    found = {
        "scores": float(share_below(scores[~is_new], scores[is_new]).mean()),
        "classes": float(abs(np.bincount(predicted, weights)).sum() / 2),  # the total variation distance
    }
    if kernel is not None and is_new.sum() > 1:
        # How much more each photo is like the other new photos than like the other reference photos.
        to_new = kernel[:, is_new].sum(1) / (is_new.sum() - is_new)
        to_usual = kernel[:, ~is_new].sum(1) / ((~is_new).sum() - ~is_new)
        witness = to_new - to_usual
        found["features"] = float(share_below(witness[is_new], witness[~is_new]).mean())
    return found


def share_change(usual: np.ndarray, new: np.ndarray) -> dict[str, Any]:
    """Of a yes or no for each photo of two sets, with Newcombe's 95% interval."""
    before, after = float(usual.mean()), float(new.mean())
    first, second = (binomtest(int(each.sum()), len(each)).proportion_ci(method="wilson") for each in (usual, new))
    change = after - before
    low = change - math.hypot(after - second.low, first.high - before)
    high = change + math.hypot(second.high - after, before - first.low)
    return {"reference": before, "new": after, "change": change, "interval": [low, high]}


def p_values(
    is_new: np.ndarray, scores: np.ndarray, predicted: np.ndarray, kernel: np.ndarray | None, false_alarms: float
) -> dict[str, float]:
    """Each is multiplied by the number of tests, so the least of them can be held against `false_alarms`."""
    low, classes = lowness(scores), (predicted[:, None] == np.unique(predicted)).astype(np.float32)
    # Of centred memberships z: a rank sum, Pearson's chi-square, and two maximum mean discrepancies.
    statistics: dict[str, Statistic] = {
        "scores": lambda z: abs(z @ low),
        "classes": lambda z: (np.square(z @ classes) / classes.sum(0)).sum(-1),
    }
    if kernel is not None:
        statistics["features"] = lambda z: (z @ kernel * z).sum(-1)
        # A minority is lost among all pairs. This counts those that are alike, and also score low.
        statistics["group"] = lambda z: ((z * low) @ kernel * (z * low)).sum(-1)
    centred, draws = (is_new - is_new.mean()).astype(np.float32), round(10 * len(statistics) / false_alarms) - 1
    rng = np.random.default_rng(0)

    def shuffled(size: tuple[int, ...]) -> np.ndarray:
        return rng.permuted(np.tile(centred, (*size[:-1], 1)), axis=-1)

    def p_value(statistic: Statistic) -> float:
        options = {"alternative": "greater", "n_resamples": draws, "batch": 256}
        return float(monte_carlo_test(centred, shuffled, lambda z, axis: statistic(z), **options).pvalue)

    return {name: min(1.0, round(len(statistics) * p_value(each), 6)) for name, each in statistics.items()}
