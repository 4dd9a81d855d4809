"""Mahalanobis (Lee et al., NeurIPS 2018) and relative Mahalanobis (Ren et al., 2021).

With d_k(x) the squared distance to class k's mean under the shots' within-class scatter, and d_0(x) that to the mean
of all shots under their whole scatter, the scores are -min d_k and d_0 - min d_k.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

# A few shots span few directions. This is added to the scatter in all of them.
RIDGE = 1e-6


@dataclass
class Gaussians:
    """Means [K, D] that share one scatter. `directions` [r, D] and RIDGE are its inverse, in low rank."""

    means: Tensor
    directions: Tensor

    @classmethod
    def fit(cls, shots: Tensor, labels: Tensor) -> Self:
        shots = shots.double()
        classes, labels = labels.unique(return_inverse=True)
        means = shots.new_zeros(len(classes), shots.shape[1]).index_add_(0, labels, shots) / labels.bincount()[:, None]
        # With R the residuals, R^T (R R^T + RIDGE)^-1 R is what the inverse takes away. A QR keeps R at most D rows.
        residuals = shots - means[labels]
        residuals = torch.linalg.qr(residuals, "r").R if len(residuals) > residuals.shape[1] else residuals
        root = torch.linalg.cholesky(residuals @ residuals.T + RIDGE * torch.eye(len(residuals)).double())
        return cls(means, torch.linalg.solve_triangular(root, residuals, upper=False))

    def nearest(self, rows: Tensor) -> Tensor:
        """[N]: the squared distance to the nearest mean."""
        rows = rows.double()
        along = _squared_distances(rows @ self.directions.T, self.means @ self.directions.T)
        return ((_squared_distances(rows, self.means) - along) / RIDGE).amin(-1)


def _squared_distances(rows: Tensor, others: Tensor) -> Tensor:
    return rows.square().sum(-1, keepdim=True) - 2 * rows @ others.T + others.square().sum(-1)
