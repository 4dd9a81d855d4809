"""The class's shots, in one part of the features. With w(x) that part whitened and of unit length:

cos(w(x), P_k) - contrast * mean over j != k of cos(w(x), P_j) - baseline_k        P_k: the mean of the class's w(shots)
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..support import SupportSet
from .term import Term

# What an image has in common with every class speaks for none.
CONTRAST = 0.7
# Added to the within-class variances, as a multiple of their mean.
SHRINKAGE = 5.0
# The share of the distance between two unseen photos of a class that whitening leaves. To count all of it would make a
# small class's prototype too long, and that class would take over its neighbours.
KEPT_BY_WHITENING = 0.5


@dataclass(frozen=True)
class Prototypes(Term):
    start: int
    """The first column of its part of the features."""
    directions: Tensor
    """[r, width]: whitening takes x to x - (x directions^T) directions."""
    prototypes: Tensor  # [K, width]
    contrast: float
    baseline: Tensor  # [K]
    within_class_cosine: float = 1.0
    """Between two whitened shots of a class."""

    @classmethod
    def fit(cls, support: SupportSet, columns: tuple[int, int], cosine: float | None = None) -> Self:
        return cls.of_rows(support.shots[:, slice(*columns)], support, columns[0], cosine)

    @classmethod
    def of_rows(cls, shots: Tensor, support: SupportSet, start: int, cosine: float | None = None, **more: Any) -> Self:
        """With `baseline` at 0: only shots that are left out can tell it."""
        means = support.per_class(shots)
        directions = whitening_directions(shots - means[support.shot_labels])
        prototypes = normalize(support.per_class(whiten(shots, directions)), dim=-1)
        cosine = cosine or _within_class_cosine(means, support.counts)
        # The mean of few shots strays from its class, so cosines to it are lower. A longer prototype makes up for it.
        lengths = (1 + (1 - cosine) / (cosine * support.counts.clamp(min=1))).sqrt()[:, None]
        return cls(start, directions, lengths * prototypes, CONTRAST, torch.zeros(len(means)), cosine, **more)

    def refit(self, support: SupportSet) -> Self:
        fitted = self.of_rows(self.part(support.shots), support, self.start, self.within_class_cosine)
        return replace(fitted, contrast=self.contrast, baseline=self.baseline)

    def part(self, features: Tensor) -> Tensor:
        """[N, width]: what it reads of the features."""
        return features[:, self.start : self.start + self.prototypes.shape[1]]

    def whitened(self, features: Tensor) -> Tensor:
        return whiten(self.part(features), self.directions)

    def cosines(self, features: Tensor) -> Tensor:
        """[N, K]"""
        return self.whitened(features) @ self.prototypes.T

    def evidence(self, features: Tensor, support: SupportSet, present: Tensor | None = None) -> Tensor:
        has_shots = self.prototypes.abs().amax(-1) > 0
        present = (has_shots if present is None else has_shots & present).float()
        cosines = present * self.cosines(features)
        others = (cosines.sum(-1, keepdim=True) - cosines) / (present.sum(-1, keepdim=True) - 1).clamp(min=1)
        return cosines - self.contrast * others - self.baseline


def _within_class_cosine(means: Tensor, counts: Tensor) -> float:
    """With r the cosine between two shots of a class, the mean of n has the squared length r + (1 - r) / n."""
    each = ((counts * means.square().sum(-1) - 1) / (counts - 1))[counts > 1]
    return 1 - KEPT_BY_WHITENING * (1 - float(each.mean().clamp(0.05, 1))) if len(each) else 1.0


def whiten(rows: Tensor, directions: Tensor) -> Tensor:
    return normalize(rows - rows @ directions.T @ directions, dim=-1)


def whitening_directions(residuals: Tensor) -> Tensor:
    """Those in which photos of one class differ, such as pose and light. The longer one is, the more is removed."""
    rows = residuals.double()
    # Of the two Gram matrices the smaller, which is several times as quick as a singular value decomposition.
    is_wide = len(rows) < rows.shape[1]
    variances, vectors = (each.flip(-1) for each in torch.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows))
    directions = normalize(vectors.T @ rows, dim=-1) if is_wide else vectors.T
    floor = SHRINKAGE * rows.square().sum() / rows.shape[1] + 1e-9
    removed = 1 - (floor / (variances.clamp(min=0) + floor)).sqrt()
    # A graph for export cannot hold an empty matrix.
    kept = max(1, int((removed > 1e-4).sum()))
    return (removed.sqrt()[:, None] * directions)[:kept].float().clone(memory_format=torch.contiguous_format)
