"""What a model remembers of its photos. It comes from the examples, and enters no decision."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..embedding.copies import Identities
from ..images.decoding import ImageSource
from .explanation import Against, Nearest
from .head import Head

TYPICAL_CLASS_WIDTH = 0.2


class Seen(NamedTuple):
    """[N] each: which photos are no fair test of the model."""

    trained_on: np.ndarray
    calibrated_on: np.ndarray
    unchecked: int
    """How many of the model's own photos have copies that cannot be recognised on this machine."""

    def counts(self) -> dict[str, int]:
        return {name: int(np.sum(value)) for name, value in self._asdict().items()}


class HeldOut(NamedTuple):
    """The known calibration photos."""

    features: Tensor
    digests: list[str]


@dataclass(frozen=True)
class Memory:
    """Of a model that keeps its photos' hashes alone, or nothing."""

    head: Head
    learned_digests: Collection[str] = ()

    def _learned(self) -> Identities:
        digests = list(self.learned_digests)
        return Identities.recalled(digests, torch.zeros(len(digests), self.head.zero_shot.shape[1]))

    def _every_photo(self) -> Identities | None:
        """With the calibration photos, where those are kept."""
        return None

    def seen(self, sources: Sequence[ImageSource], features: Tensor) -> Seen:
        return self.recognised(Identities.of(sources, self.head.embeddings(features)))

    def recognised(self, photos: Identities) -> Seen:
        """The same file, whatever the dtype; the same pixels in another container; or a copy that was saved again."""
        trained = photos.are_among(self._learned()).numpy()
        every = self._every_photo()
        if every is None:
            return Seen(trained, np.zeros_like(trained), 0)
        shown = photos.are_among(every).numpy()
        return Seen(trained, shown & ~trained, int(np.isnan(every.sketches[:, 0]).sum()))

    def nearest_shot(self, features: Tensor) -> Nearest | None:
        """For one row [1, F]."""
        return None

    def named(self, against: Against | None, features: Tensor) -> Against | None:
        """With the outlier that is nearest to one row [1, F] named by its path, where the head gives a number."""
        return against

    def held_out(self) -> HeldOut | None:
        return None

    def known_scores(self, name: str) -> tuple[float, float]:
        """About where known photos score, and how far apart. Without photos to go by, from the threshold."""
        if self.head.is_standardised(name):
            return 0.0, 1.0
        return self.head.thresholds[name].value + 2, 1.0

    def class_width(self) -> float:
        """1 - cosine between the embeddings of two photos of a class."""
        return TYPICAL_CLASS_WIDTH

    def group_width(self) -> float:
        """The same in the head's `similarity_space`."""
        return TYPICAL_CLASS_WIDTH
