"""Thresholds from the scores of ID photos. A detector accepts when score >= threshold."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError


@dataclass(frozen=True)
class Threshold:
    value: float
    tpr: float
    photos: int
    guaranteed: bool
    without: list[str] = field(default_factory=list)
    """Classes that had no photo to spare for it, and that its guarantee therefore does not cover."""


def check_tpr(tpr: float) -> None:
    if not 0 < tpr < 1:
        raise InputError(f"tpr is the share of known photos to accept, between 0 and 1 (such as 0.95), not {tpr}.")


def _miss_rate(tpr: float) -> Fraction:
    check_tpr(tpr)
    return 1 - Fraction(str(tpr))  # exact, so that 19 photos do suffice for 0.95


def photos_needed(tpr: float) -> int:
    return math.ceil(1 / _miss_rate(tpr)) - 1


def check_enough_photos(count: int, tpr: float) -> None:
    if count < photos_needed(tpr):
        raise InputError(
            f"Accepting {100 * tpr:.4g}% of known photos takes at least {photos_needed(tpr)} new photos to set the "
            f"threshold on, and there are {count}. Add photos, or lower tpr."
        )


def conformal_threshold(scores: ArrayLike, tpr: float) -> Threshold:
    """The k-th lowest of n scores, k = floor((n + 1)(1 - tpr)).

    A new photo that is exchangeable with these is equally likely to take any of n + 1 ranks, so it falls under the
    threshold with probability at most k / (n + 1) <= 1 - tpr. The photos must have had no part in training.
    """
    ordered = _ordered(scores)
    check_enough_photos(len(ordered), tpr)
    rank = math.floor((len(ordered) + 1) * _miss_rate(tpr))
    return Threshold(float(ordered[rank - 1]), float(str(tpr)), len(ordered), guaranteed=True)


def estimated_threshold(scores: ArrayLike, tpr: float) -> Threshold:
    """For cross-validated scores, which carry no guarantee. Where they are too few, a normal tail extends them."""
    ordered = _ordered(scores)
    count = len(ordered)
    if count >= photos_needed(tpr):
        value = conformal_threshold(ordered, tpr).value
    else:
        spread = ordered.std(ddof=1) * math.sqrt(1 + 1 / count) if count > 1 else 0.0
        value = min(ordered[0], ordered.mean() - NormalDist().inv_cdf(tpr) * spread)
    return Threshold(float(value), float(str(tpr)), count, guaranteed=False)


def _ordered(scores: ArrayLike) -> np.ndarray:
    ordered = np.sort(np.asarray(scores, dtype=np.float64))
    if not np.isfinite(ordered).all():
        raise InputError(
            "Some scores are not finite, so no threshold can be set. Train again at a lower learning rate."
        )
    return ordered
