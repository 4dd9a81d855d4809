"""Photos that the owner has answered for. Whatever the terms say, each is decided as it was answered.

So are its near copies, such as the same photo saved again, or encoded in another dtype. Within half of a photo's
radius the answer holds in full, and at the radius it has faded out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..defaults import ANSWERED_SCORE
from ..detection.head import ROWS_AT_ONCE
from .examples import UNKNOWN, Examples, Photo
from .support import class_width

# In 1 - cosine: at least what rounding does, and less than lies between two photos of one thing.
LEAST_RADIUS, MOST_RADIUS = 2e-6, 0.02
SHARE_OF_CLASS_WIDTH = 0.1


@dataclass(frozen=True)
class Corrections:
    photos: Tensor  # [m, D]
    labels: Tensor  # [m], a class or UNKNOWN
    radii: Tensor  # [m]
    margin: float = 1.0
    """How far the answered class's logit leads."""
    low: float = -ANSWERED_SCORE
    high: float = ANSWERED_SCORE
    """The scores of unknown and known answers. They lie beyond any threshold, so that no score depends on one."""

    @classmethod
    def fit(cls, answered: Sequence[Photo], examples: Examples) -> Self:
        """No radius reaches more than halfway to a photo with another answer, a calibration photo included."""
        photos, labels = examples.embeddings_of(answered), examples.labels_of(answered)
        if not len(photos):
            return cls(photos, labels, torch.zeros(0))
        others, other_labels = examples.embeddings_of(examples.photos), examples.labels_of(examples.photos)
        # A guessed label says that its photo is known, but contradicts no class.
        guessed = set() if examples.calibration_is_labelled else set(examples.calibration)
        is_guess = torch.tensor([photo in guessed for photo in examples.photos])

        def nearest_other(rows: Tensor, own: Tensor) -> Tensor:
            agrees = (own[:, None] == other_labels) | (is_guess & (own[:, None] != UNKNOWN))
            return (1 - rows @ others.T).masked_fill(agrees, 1).amin(-1)

        apart = torch.cat(list(map(nearest_other, photos.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE))))
        width = class_width(examples.embeddings_of(examples.shots), examples.labels_of(examples.shots))
        most = min(MOST_RADIUS, SHARE_OF_CLASS_WIDTH * width)
        return cls(photos, labels, (apart / 2).clamp(max=most).clamp(min=LEAST_RADIUS))

    def _nearest(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """[N]: the answer that reaches each row, and its strength from 0 to 1."""
        distances, rows = ((1 - embeddings @ self.photos.T) / self.radii).min(-1)
        return self.labels[rows], (2 - 2 * distances).clamp(0, 1)

    def score_shift(self, embeddings: Tensor, scores: Tensor) -> Tensor:
        """[N]: what takes an answered photo to its score. 0 for any other."""
        if not len(self.photos):
            return torch.zeros_like(scores)
        labels, strength = self._nearest(embeddings)
        down, up = (self.low - scores).clamp(max=0), (self.high - scores).clamp(min=0)
        return strength * torch.where(labels == UNKNOWN, down, up)

    def class_logits(self, embeddings: Tensor, logits: Tensor) -> Tensor:
        if not len(self.photos):
            return logits
        labels, strength = self._nearest(embeddings)
        answered = labels[:, None] == torch.arange(logits.shape[1])
        best_other = torch.where(answered, logits - self.margin, logits).amax(-1, keepdim=True)
        return logits + answered * strength[:, None] * (best_other + self.margin - logits)
