"""Photos that the owner has answered for. Whatever the terms say, each is decided as it was answered.

So are its near copies, such as the same photo saved again, or encoded in another dtype. Within half of a photo's
radius the answer holds in full, and at the radius it has faded out.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..detection.head import ROWS_AT_ONCE

UNKNOWN = -1
# In 1 - cosine. Two photos of one thing are usually further apart.
MOST_RADIUS = 0.02


@dataclass
class Corrections:
    photos: Tensor  # [m, D]
    labels: Tensor  # [m], a class or UNKNOWN
    radii: Tensor  # [m]
    margin: float = 1.0
    """How far beyond the threshold a corrected photo scores, and how far its class's logit leads."""

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(torch.zeros(0, size), torch.zeros(0, dtype=torch.long), torch.zeros(0))

    @classmethod
    def fit(cls, photos: Tensor, labels: Tensor, shots: Tensor, shot_labels: Tensor) -> Self:
        """No radius reaches more than halfway to a photo with another answer."""
        others, other_labels = torch.cat([photos, shots]), torch.cat([labels, shot_labels])
        if not len(photos):
            return cls.none(photos.shape[1])
        apart = [
            (1 - rows @ others.T).masked_fill(own[:, None] == other_labels, 1).amin(-1)
            for rows, own in zip(photos.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE), strict=True)
        ]
        return cls(photos.contiguous(), labels, (torch.cat(apart) / 2).clamp(2e-6, MOST_RADIUS))

    def _nearest(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """[N]: the answer that reaches each row, and its strength from 0 to 1."""
        distances, rows = ((1 - embeddings @ self.photos.T) / self.radii).min(-1)
        return self.labels[rows], (2 - 2 * distances).clamp(0, 1)

    def score_shift(self, embeddings: Tensor, scores: Tensor, threshold: float | None) -> Tensor:
        """[N]: what takes a corrected photo to its side of the threshold. 0 where it is there already."""
        if threshold is None or not len(self.photos):
            return torch.zeros_like(scores)
        labels, strength = self._nearest(embeddings)
        down, up = (threshold - self.margin - scores).clamp(max=0), (threshold + self.margin - scores).clamp(min=0)
        return strength * torch.where(labels == UNKNOWN, down, up)

    def class_logits(self, embeddings: Tensor, logits: Tensor) -> Tensor:
        if not len(self.photos):
            return logits
        labels, strength = self._nearest(embeddings)
        answered = labels[:, None] == torch.arange(logits.shape[1])
        best_other = torch.where(answered, logits - self.margin, logits).amax(-1, keepdim=True)
        return logits + answered * strength[:, None] * (best_other + self.margin - logits)
