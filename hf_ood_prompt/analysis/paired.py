"""The change in a figure between two models that were measured on the same photos."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom, norm, t

from ..errors import InputError

FALSE_ALARMS, LEAST_FALSE_ALARMS = 0.05, 0.001
# With a larger share of its files unreadable, or showing one picture, a set cannot show that all is well.
MOST_LOST = 0.2


def check_false_alarms(rate: float) -> None:
    if not LEAST_FALSE_ALARMS <= rate <= 0.5:
        raise InputError(f"The rate of false alarms must be a share from {LEAST_FALSE_ALARMS} to 0.5, not {rate}.")


@dataclass(frozen=True)
class Difference:
    """The interval is at 95%, for new - old. The p-values are one-sided."""

    old: float
    new: float
    change: float
    interval: tuple[float, float]
    p_worse: float
    p_better: float


def share_difference(old: np.ndarray, new: np.ndarray, higher_is_better: bool = True) -> Difference:
    """Of a yes or no for each photo: Bonett and Price's interval, and McNemar's exact test."""
    fell, rose = int((old & ~new).sum()), int((new & ~old).sum())
    p_fell, p_rose = binom.cdf([rose, fell], fell + rose, 0.5).tolist()
    p_values = (p_fell, p_rose) if higher_is_better else (p_rose, p_fell)
    # One imagined photo that changed each way keeps a few photos from seeming certain.
    padded = np.append(new.astype(float) - old, [-1, 1])
    reach = norm.isf(0.025) * math.sqrt(padded.var() / len(padded))
    return _difference(old, new, float(padded.mean()), float(reach), *p_values)


def auroc_difference(known: np.ndarray, unknown: np.ndarray) -> Difference:
    """Of scores [2, photos], the old model's first: DeLong's variance, with Welch's t for few photos."""
    above = np.array(list(map(share_below, known, unknown)))
    below = np.array(list(map(share_below, unknown, known)))
    changes = (above[1] - above[0], below[0] - below[1])
    counts = np.array([len(each) for each in changes])
    freedoms = np.maximum(counts - 1, 1)
    # The imagined photos move by one rank of the smaller set. A move from end to end would swamp the real variance.
    imagined = 2 / counts.min() ** 2
    variances = (np.array([each.var() for each in changes]) + imagined / counts) / freedoms
    freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
    change = float(changes[0].mean())
    error = math.sqrt(variances.sum())
    p_worse, p_better = t.cdf([change / error, -change / error], freedom).tolist()
    return _difference(above[0], above[1], change, float(t.isf(0.025, freedom)) * error, p_worse, p_better)


def share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each score, the share of the others that is lower. Ties count half, so the mean is the AUROC."""
    others = np.sort(others)
    return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / (2 * len(others))


def _difference(
    old: np.ndarray, new: np.ndarray, centre: float, reach: float, p_worse: float, p_better: float
) -> Difference:
    before, after = float(old.mean()), float(new.mean())
    low, high = min(centre - reach, after - before), max(centre + reach, after - before)
    return Difference(before, after, after - before, (max(-1.0, low), min(1.0, high)), p_worse, p_better)


def fewest_changes(figures: int, false_alarms: float) -> int:
    """How many photos must change, all in one way, before a share is clearly worse."""
    return math.ceil(math.log2(figures / false_alarms))


def verdicts(differences: list[Difference], false_alarms: float) -> list[str]:
    """The rate is shared among the figures, so that it holds for all of them together."""
    level = false_alarms / len(differences)
    return ["worse" if d.p_worse <= level else "better" if d.p_better <= level else "unclear" for d in differences]
