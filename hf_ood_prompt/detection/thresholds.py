"""Thresholds from the scores of ID photos. A detector accepts when score >= threshold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError, quoted
from .certificate import Certificate


@dataclass(frozen=True)
class Threshold:
    """A score from which images are accepted, and what it rests on."""

    value: float
    tpr: float
    """The share of known photos that it aims to accept."""
    photos: int
    """How many it was set on."""
    guaranteed: bool
    """Whether it is split-conformal, on photos that had no part in training."""
    without: list[str] = field(default_factory=list)
    """Classes that had no photo to spare for it, and that its guarantee therefore does not cover."""
    fpr: float | None = None
    """Where it was set on unknown photos: the share of such that it may accept. `tpr` is then what it kept."""
    chosen: bool = False
    """Whether the owner gave the value."""
    doubted: bool = False
    """Whether the photos that it was set on seemed to include unknown ones."""
    certificate: Certificate | None = None
    """From `calibrate(precision=...)`. It lapses when a score or this threshold changes."""

    def __post_init__(self) -> None:
        if isinstance(self.certificate, dict):  # as JSON holds it
            object.__setattr__(self, "certificate", Certificate(**self.certificate))

    def promise(self) -> str:
        """What it can be relied on for, in words."""
        return self._of_known_photos() + (f" {self.certificate.promise()}" if self.certificate else "")

    def _of_known_photos(self) -> str:
        kept = f"{100 * self.tpr:.4g}%"
        if self.chosen:
            return "It was chosen by hand, with no guarantee."
        if self.doubted:
            return (
                f"It was set on {self.photos} photos that were given as known, though the model had rejected many. "
                + (f"It accepts at most {100 * self.fpr:.4g}% of unknown photos like those given. " if self.fpr else "")
                + f"It accepts {kept} of photos like those {self.photos}, whatever they show. That is about the known "
                "classes only if every one of them is of a known class. If not, it now accepts such unknown things."
            )
        if self.fpr is not None:
            return (
                f"It accepts an unknown image with probability at most {100 * self.fpr:.4g}%, if that is like the "
                f"unknown ones it was set on. It kept {kept} of {self.photos} known photos."
            )
        if not self.guaranteed:
            basis = (
                f"is estimated from {self.photos} photos" if self.photos else "follows a rule that no photo has tried"
            )
            return f"It aims to accept at least {kept} of known photos, with no guarantee: it {basis}."
        uncovered = f" That does not cover {quoted(self.without)}, which had no photo held out." if self.without else ""
        return (
            f"It was set on {self.photos} held-out photos, and accepts a new photo of a known class with probability "
            f"at least {kept}, if that comes from the same source.{uncovered}"
        )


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


def calibrated_threshold(known: ArrayLike, unknown: ArrayLike | None, tpr: float, fpr: float) -> Threshold:
    """Against the unknown photos where there are any, and otherwise for `tpr`.

    It lies on one photo's score, which another batching rounds otherwise. So it gives way a little.
    """
    threshold = conformal_threshold(known, tpr) if unknown is None else threshold_against(known, unknown, fpr)
    margin = rounding_margin(threshold.value, known)
    if unknown is None:
        return replace(threshold, value=threshold.value - margin)
    value = threshold.value + margin
    return replace(threshold, value=value, tpr=float((_ordered(known) >= value).mean()))


def rounding_margin(value: float, scores: ArrayLike) -> float:
    """What float32 may move a score by; for a score that hardly varies, no more than a small share of its spread."""
    return min(2e-5 + 2e-6 * abs(value), 0.01 * float(_ordered(scores).std()))


def unknown_needed(fpr: float) -> int:
    if not 0 < fpr < 1:
        raise InputError(f"fpr is the share of unknown photos to accept, between 0 and 1 (such as 0.05), not {fpr}.")
    return math.ceil(1 / Fraction(str(fpr))) - 1


def check_enough_unknown(count: int, fpr: float) -> None:
    if count < (needed := unknown_needed(fpr)):
        raise InputError(
            f"Accepting at most {100 * fpr:.4g}% of unknown photos takes at least {needed} new ones to set the "
            f"threshold on, and there are {count}. Add photos, or raise fpr."
        )


def threshold_against(known: ArrayLike, unknown: ArrayLike, fpr: float) -> Threshold:
    """Just over the k-th highest of n unknown photos' scores, k = floor((n + 1) fpr): the same argument, mirrored."""
    ordered, known = _ordered(unknown), _ordered(known)
    check_enough_unknown(len(ordered), fpr)
    value = float(np.nextafter(ordered[-math.floor((len(ordered) + 1) * Fraction(str(fpr)))], np.inf))
    return Threshold(value, float((known >= value).mean()), len(known), guaranteed=False, fpr=float(str(fpr)))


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


def withdrawal(before: Mapping[str, Threshold], after: Mapping[str, Threshold]) -> str | None:
    """What to tell the owner, if a change cost a certificate."""
    for name, threshold in before.items():
        if threshold.certificate and not (name in after and after[name].certificate):
            return (
                f"The certified precision of {100 * threshold.certificate.precision:.4g}% is withdrawn, since "
                "the model now decides otherwise. It no longer asks. Run `calibrate --precision` again."
            )
    return None
