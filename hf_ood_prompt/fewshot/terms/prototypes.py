"""The class's shots, in one part of the features. With w(x) that part whitened and of unit length:

cos(w(x), P_k) - contrast * mean over j != k of cos(w(x), P_j) - baseline_k        P_k: the mean of the class's w(shots)
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..support import SupportSet, Texts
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
        directions = cls._whitening(shots - means[support.shot_labels])
        prototypes = normalize(support.per_class(cls._whiten(shots, directions)), dim=-1)
        cosine = cosine or _within_class_cosine(means, support.counts)
        # The mean of few shots strays from its class, so cosines to it are lower. A longer prototype makes up for it.
        lengths = (1 + (1 - cosine) / (cosine * support.counts.clamp(min=1))).sqrt()[:, None]
        return cls(start, directions, lengths * prototypes, CONTRAST, torch.zeros(len(means)), cosine, **more)

    @staticmethod
    def _whitening(residuals: Tensor) -> Tensor:
        return whitening_directions(residuals)

    @staticmethod
    def _whiten(rows: Tensor, directions: Tensor) -> Tensor:
        return whiten(rows, directions)

    def refit(self, support: SupportSet) -> "Prototypes":
        shots = self.part(support.shots)
        kind = _OfLargeFold if 2 * len(shots) > shots.shape[1] else Prototypes
        fitted = kind.of_rows(shots, support, self.start, self.within_class_cosine)
        return replace(fitted, contrast=self.contrast, baseline=self.baseline)

    def part(self, features: Tensor) -> Tensor:
        """[N, width]: what it reads of the features."""
        return features[:, self.start : self.start + self.prototypes.shape[1]]

    def whitened(self, features: Tensor) -> Tensor:
        return self._whiten(self.part(features), self.directions)

    def cosines(self, features: Tensor) -> Tensor:
        """[N, K]"""
        return self.whitened(features) @ self.prototypes.T

    def evidence(self, features: Tensor, texts: Texts, present: Tensor | None = None) -> Tensor:
        return self._contrasted(self.cosines(features), present)

    def evidence_twice(self, features: Tensor, texts: Texts, present: Tensor) -> tuple[Tensor, Tensor]:
        cosines = self.cosines(features)
        return self._contrasted(cosines, None), self._contrasted(cosines, present)

    def _contrasted(self, cosines: Tensor, present: Tensor | None) -> Tensor:
        has_shots = self.prototypes.abs().amax(-1) > 0
        present = (has_shots if present is None else has_shots & present).float()
        cosines = present * cosines
        others = (cosines.sum(-1, keepdim=True) - cosines) / (present.sum(-1, keepdim=True) - 1).clamp(min=1)
        return cosines - self.contrast * others - self.baseline


class _OfLargeFold(Prototypes):
    """The same cosines, far more quickly for many shots. It is never saved: `directions` is a Cholesky factor."""

    @staticmethod
    def _whitening(residuals: Tensor) -> Tensor:
        return torch.linalg.cholesky(_shrunk(residuals.T @ residuals, residuals.shape[1]), upper=True)

    @staticmethod
    def _whiten(rows: Tensor, directions: Tensor) -> Tensor:
        return normalize(torch.linalg.solve_triangular(directions, rows, upper=True, left=False), dim=-1)


def _shrunk(gram: Tensor, width: int) -> Tensor:
    """With eigenvalues from 1 to 1 + width / SHRINKAGE, which float32 can decompose even where columns never change."""
    return gram / (SHRINKAGE * gram.trace() / width + 1e-9) + torch.eye(len(gram))


def _within_class_cosine(means: Tensor, counts: Tensor) -> float:
    """With r the cosine between two shots of a class, the mean of n has the squared length r + (1 - r) / n."""
    each = ((counts * means.square().sum(-1) - 1) / (counts - 1))[counts > 1]
    return 1 - KEPT_BY_WHITENING * (1 - float(each.mean().clamp(0.05, 1))) if len(each) else 1.0


def whiten(rows: Tensor, directions: Tensor) -> Tensor:
    return normalize(rows - rows @ directions.T @ directions, dim=-1)


def whitening_directions(residuals: Tensor) -> Tensor:
    """Those in which photos of one class differ, such as pose and light. The longer one is, the more is removed."""
    # Of the two Gram matrices the smaller, which is several times as quick as a singular value decomposition.
    is_wide = len(residuals) < residuals.shape[1]
    gram = residuals @ residuals.T if is_wide else residuals.T @ residuals
    variances, vectors = (each.flip(-1) for each in torch.linalg.eigh(_shrunk(gram, residuals.shape[1])))
    directions = normalize(vectors.T @ residuals, dim=-1) if is_wide else vectors.T
    removed = 1 - variances.clamp(min=1).rsqrt()
    # A graph for export cannot hold an empty matrix.
    kept = max(1, int((removed > 1e-4).sum()))
    return (removed.sqrt()[:, None] * directions)[:kept].clone(memory_format=torch.contiguous_format)
