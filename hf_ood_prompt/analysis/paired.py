"""The change in a figure between two models that were measured on the same photos."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom, norm

from ..errors import InputError

FALSE_ALARMS, LEAST_FALSE_ALARMS = 0.05, 0.001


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
    return _difference(old, new, *_padded(new.astype(float) - old), *p_values)


def auroc_difference(known: np.ndarray, unknown: np.ndarray) -> Difference:
    """Of scores [2, photos], the old model's first: DeLong's method, padded in the same way."""
    above, below = (np.array(list(map(_share_below, *pair))) for pair in ((known, unknown), (unknown, known)))
    (one, variance), (other, more) = _padded(above[1] - above[0]), _padded(below[0] - below[1])
    centre = min(one, other, key=abs)
    z = centre / math.sqrt(variance + more)
    return _difference(above[0], above[1], centre, variance + more, float(norm.cdf(z)), float(norm.sf(z)))


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = np.sort(others)
    return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / (2 * len(others))


def _padded(changes: np.ndarray) -> tuple[float, float]:
    """The mean and its variance. One imagined photo that changed each way keeps a few photos from seeming certain."""
    padded = np.append(changes, [-1, 1])
    return float(padded.mean()), float(padded.var() / len(padded))


def _difference(
    old: np.ndarray, new: np.ndarray, centre: float, variance: float, p_worse: float, p_better: float
) -> Difference:
    before, after, reach = float(old.mean()), float(new.mean()), float(norm.isf(0.025)) * math.sqrt(variance)
    low, high = min(centre - reach, after - before), max(centre + reach, after - before)
    return Difference(before, after, after - before, (max(-1.0, low), min(1.0, high)), p_worse, p_better)


def verdicts(differences: list[Difference], false_alarms: float) -> list[str]:
    """The rate is shared among the figures, so that it holds for all of them together."""
    level = false_alarms / len(differences)
    return ["worse" if d.p_worse <= level else "better" if d.p_better <= level else "unclear" for d in differences]
