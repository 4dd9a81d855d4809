"""How a threshold is to be set, and the one function that sets it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist

import numpy as np

from .. import defaults
from .thresholds import (
    Threshold,
    calibrated_threshold,
    estimated_threshold,
    photos_needed,
    rounding_margin,
    unknown_needed,
)

FEWEST_SCORES = 4
# The default score is built to have a spread of 1 on known photos. Where no photo has tried that, it is more.
UNTRIED_SPREAD = 1.25
# Real look-alikes are closer than the other classes are, so a narrow gap is none, and the threshold goes only part of
# the way into a wide one. The amounts are in units of the default score.
FEWEST_LOOK_ALIKES, LOOK_ALIKE_QUANTILE = 8, 0.95
LEAST_GAP, SHARE_OF_GAP, MOST_LOWERED = 0.5, 0.6, 1.5


@dataclass(frozen=True)
class ThresholdPolicy:
    """The owner's choice. It outlasts every change to the model, until the owner makes another."""

    tpr: float = defaults.TPR
    fpr: float | None = None
    """Where given, and there are enough unknown photos, the thresholds are set on those."""
    chosen: Mapping[str, float] = field(default_factory=dict)
    """Values that were given by hand, by score."""
    doubted: bool = False
    """When the known calibration photos were given, the model rejected many of them."""


@dataclass(frozen=True)
class Sample:
    """What one score gave on the photos that may set its threshold."""

    held_out: Sequence[float] = ()
    """Of known photos that had no part in training."""
    unknown: Sequence[float] = ()
    left_out: Sequence[float] = ()
    """Of training photos, each scored by a fit without it. They stand in where too few photos were held out."""
    is_fair: bool = True
    """Whether the held-out photos are a random sample."""
    without: Sequence[str] = ()
    """Classes that have no held-out photo."""
    look_alikes: Sequence[float] = ()
    """Of known photos, each scored as if its class were unknown."""
    is_standardised: bool = False
    """Whether the score is built to be about normal on known photos, so that a rule can do without any."""


def threshold_for(score: str, policy: ThresholdPolicy, sample: Sample) -> Threshold | None:
    """By hand, against unknown photos, split-conformal, or estimated: the first of these that applies."""
    if score in policy.chosen:
        return Threshold(policy.chosen[score], policy.tpr, photos=0, guaranteed=False, chosen=True)
    threshold: Threshold | None
    if policy.fpr and sample.held_out and len(sample.unknown) >= unknown_needed(policy.fpr):
        threshold = calibrated_threshold(sample.held_out, sample.unknown, policy.tpr, policy.fpr)
    elif len(sample.held_out) >= photos_needed(policy.tpr):
        threshold = calibrated_threshold(sample.held_out, None, policy.tpr, 0)
        without = list(sample.without) if sample.is_fair else []
        threshold = replace(threshold, guaranteed=sample.is_fair, without=without)
    else:
        threshold = _estimated(sample, policy.tpr)
    if threshold and threshold.fpr is None and policy.tpr >= defaults.TPR:
        threshold = replace(threshold, value=_into_gap(threshold.value, sample.look_alikes))
    if threshold and policy.doubted:
        return replace(threshold, doubted=True, guaranteed=False)
    return threshold


def thresholds_for(policy: ThresholdPolicy, samples: Mapping[str, Sample]) -> dict[str, Threshold]:
    """Of each score that has photos to go by, or a value by hand."""
    found = {name: threshold_for(name, policy, samples.get(name, Sample())) for name in [*samples, *policy.chosen]}
    return {name: threshold for name, threshold in found.items() if threshold}


def _into_gap(value: float, look_alikes: Sequence[float]) -> float:
    """A threshold that hugs the known photos rejects them at the first change of camera, for no gain where the
    look-alikes score far lower. Lowering it keeps its guarantee."""
    if len(look_alikes) < FEWEST_LOOK_ALIKES:
        return value
    gap = value - float(np.quantile(look_alikes, LOOK_ALIKE_QUANTILE)) - LEAST_GAP
    return value - min(MOST_LOWERED, SHARE_OF_GAP * max(0.0, gap))


def _estimated(sample: Sample, tpr: float) -> Threshold | None:
    scores = np.array([*sample.held_out, *sample.left_out])
    if sample.is_standardised and len(scores) < FEWEST_SCORES:
        value = -UNTRIED_SPREAD * NormalDist().inv_cdf(tpr)
        threshold = Threshold(value, float(str(tpr)), photos=0, guaranteed=False)
    elif len(scores):
        threshold = estimated_threshold(scores, tpr)
    else:
        return None
    # So few held-out photos leave none to spare.
    lowest = [score - rounding_margin(score, scores) for score in sample.held_out]
    return replace(threshold, value=min([threshold.value, *lowest]))
