"""Telling another kind of thing from a known thing under another camera, light or background.

A prototype term is what tells the classes apart, plus how familiar the whole photo is: its mean evidence over the
classes. Other conditions lower the second part alone, and may lower it by far more than a look-alike does. So

    relief = gate * share * unfamiliarity

is given back to the score. The share rises from 0 to 1 as the unfamiliarity grows from slight to marked. The gate is
open for a photo that is of the classes' general kind, and clearly of one class.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .support import SupportSet, class_width

# In units of the score. A look-alike from the same sitting is often slightly unfamiliar, and seldom markedly.
SLIGHT, MARKED = 0.5, 1.5
# 1 - cosine, between a photo and the mean of a class, from which the two are unrelated.
UNRELATED = 0.35
# The gate closes between these shares of the way from a known photo's distance to that.
OPEN_UNTIL, CLOSED_FROM = 0.4, 0.8
# It also closes between these confidences.
SURE, UNSURE = 0.9, 0.6


class Circumstances(NamedTuple):
    """[N] each."""

    familiarity: Tensor
    """The part of the score that is about the whole photo. It is about 0 for a usual one."""
    gate: Tensor
    relief: Tensor


@dataclass(frozen=True)
class Conditions:
    class_means: Tensor  # [K, D], of unit length; 0 for a class without shots
    usual: Tensor
    """[K]: the weighted mean evidence of `terms` over the classes, on each class's usual photos."""
    terms: Sequence[str]
    open_until: float
    closed_from: float
    slight: float = SLIGHT
    marked: float = MARKED
    sure: float = SURE
    unsure: float = UNSURE

    @classmethod
    def fit(cls, support: SupportSet, means: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> Self | None:
        """`means` [K] are each term's part of `usual`, unweighted. One class has only familiarity to go by."""
        # A photo is about half as far from its class's mean as from another photo of that class.
        known = class_width(support.shots[:, : support.names.shape[1]], support.shot_labels) / 2
        if int((support.counts > 0).sum()) < 2 or not means or known >= UNRELATED:
            return None
        way = UNRELATED - known
        shown = (support.counts > 0).float()
        usual = torch.stack([_mean(weights[name], shown) * mean for name, mean in means.items()]).sum(0)
        return cls(support.class_means, usual, list(means), known + OPEN_UNTIL * way, known + CLOSED_FROM * way)

    @property
    def shown(self) -> Tensor:
        """[K]: 1 for a class that has shots, and otherwise 0."""
        return (self.class_means.abs().amax(-1) > 0).float()

    def judge(
        self,
        features: Tensor,
        evidence: Mapping[str, Tensor],
        weights: Mapping[str, Tensor],
        logits: Tensor,
        present: Tensor | None = None,
    ) -> Circumstances:
        """By the terms' `evidence` [N, K] and `weights` [K]. `present` [N, K] leaves each row only some classes."""
        shown = self.shown
        counted = shown if present is None else shown * present
        logits = logits.masked_fill(counted == 0, -torch.inf)
        familiarity = -self.usual[logits.argmax(-1)]
        for name in filter(weights.__contains__, self.terms):
            familiarity = familiarity + _mean(weights[name], shown) * _mean(evidence[name], counted)
        distance = 1 - (counted * (features[:, : self.class_means.shape[1]] @ self.class_means.T)).amax(-1)
        confidence = logits.softmax(-1).amax(-1)
        gate = _ramp(distance, self.closed_from, self.open_until) * _ramp(confidence, self.unsure, self.sure)
        return Circumstances(familiarity, gate, gate * _ramp(-familiarity, self.slight, self.marked) * -familiarity)


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (counted * values).sum(-1) / counted.sum(-1).clamp(min=1)


def _ramp(values: Tensor, zero_at: float, one_at: float) -> Tensor:
    return ((values - zero_at) / (one_at - zero_at)).clamp(0, 1)
