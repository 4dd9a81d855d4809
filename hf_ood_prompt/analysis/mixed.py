"""Whether photos that are to set a threshold include unknown things, which would pull it down until they pass."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from .. import defaults
from ..detection.head import DEFAULT, Head
from ..detection.policy import Sample, ThresholdPolicy, threshold_for
from ..detection.thresholds import photos_needed
from ..errors import InputError
from ..text import percent

# The chance of refusing photos that are like the model's own, and of trusting labels that match by luck.
RISK = 0.01
# A smaller excess of low scores is no reason to refuse, however many photos show it.
LEAST_EXCESS = 0.1
LEAST_ACCURACY = 0.7
FEWEST_IN_REFERENCE = 10


class Cut(NamedTuple):
    """A value of a score that about `share` of known photos fall under, as judged from `photos` of them."""

    score: str
    value: float
    share: float
    photos: int


def usual_cut(head: Head) -> Cut | None:
    """It owes nothing to a threshold that was chosen by hand or set by fpr, which may reject any share."""
    usual = head.reference.scores if head.reference else []
    if len(usual) >= FEWEST_IN_REFERENCE:
        return _cut_among(usual)
    fewest = photos_needed(defaults.TPR)
    automatic = {
        name: Cut(name, threshold.value, 1 - threshold.tpr, max(threshold.photos, fewest))
        for name, threshold in head.thresholds.items()
        if not threshold.chosen and threshold.fpr is None
    }
    if DEFAULT in automatic:
        return automatic[DEFAULT]
    by_rule = threshold_for(DEFAULT, ThresholdPolicy(), Sample(is_standardised=head.is_standardised(DEFAULT)))
    if by_rule:
        return Cut(DEFAULT, by_rule.value, 1 - by_rule.tpr, fewest)
    for name in head.scores():
        if name in automatic:
            return automatic[name]
    return _cut_among(usual) if usual else None


def _cut_among(ordered: list[float]) -> Cut:
    rank = max(1, math.floor((len(ordered) + 1) * (1 - defaults.TPR)))
    return Cut(DEFAULT, ordered[rank - 1], rank / (len(ordered) + 1), len(ordered))


def are_too_many(low: int, count: int, cut: Cut) -> bool:
    """The cut is itself a rank among few photos, so the number of new known ones under it is beta-binomial."""
    from scipy.stats import betabinom

    if low / count <= cut.share + LEAST_EXCESS:
        return False
    ranks = cut.photos + 1
    return bool(betabinom.sf(low - 1, count, cut.share * ranks, (1 - cut.share) * ranks) < RISK)


def labels_vouch(labels: np.ndarray, guesses: np.ndarray) -> bool:
    """Whether the guesses mostly match, and far more often than if shuffled. So one class alone proves nothing."""
    from scipy.stats import binom

    right = int((labels == guesses).sum())
    chance = sum((labels == each).mean() * (guesses == each).mean() for each in np.unique(guesses))
    return right >= LEAST_ACCURACY * len(labels) and bool(binom.sf(right - 1, len(labels), min(chance, 1)) < RISK)


def check_known(head: Head, features: Tensor, labels: np.ndarray, all_known: bool) -> bool:
    """Refuses photos that seem mixed. Returns whether only `all_known` let them in. A label of -1 is none."""
    cut = usual_cut(head)
    if cut is None:
        return False
    is_low = (head.score(features, cut.score) < cut.value).numpy()
    if not are_too_many(int(is_low.sum()), len(is_low), cut):
        return False
    # Only the doubtful photos' labels count, or many good photos would vouch for a few unknown ones.
    if labels_vouch(labels[is_low], head.predict(features).labels.numpy()[is_low]):
        return False
    if all_known:
        return True
    raise InputError(
        f"{is_low.sum()} of these {len(is_low)} photos look unknown to the model, where about {percent(cut.share)}% of "
        "known ones would. A threshold that is set on unknown things accepts them, so nothing was changed. For mixed "
        "photos, `review` is the better way. If all are of known classes, from a new place, give them with labels (one "
        "folder a class) that the model mostly gets right, or pass --all-known (all_known=True in Python)."
    )
