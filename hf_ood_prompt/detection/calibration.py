"""Setting a trained detector's thresholds on new photos."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ..embedding.embedder import ImageEmbedder, Subset
from ..embedding.image_set import ImageSet
from ..errors import warn
from ..images.decoding import ImageSource
from ..text import percent
from .head import Head
from .thresholds import Threshold


@dataclass
class NewPhotos:
    sources: Sequence[ImageSource]
    features: Tensor

    @classmethod
    def among(cls, photos: ImageSet, head: Head, embedder: ImageEmbedder) -> "NewPhotos":
        features = photos.features(embedder)
        new = (~head.trained_on(photos.sources, features)).nonzero().flatten()
        if seen := len(features) - len(new):
            warn(f"{seen} of these photos were trained on, and are left out: they would mislead the threshold.")
        return cls(Subset(photos.sources, new.numpy()), features[new])


def warn_if_mixed(scores: Tensor, old: Threshold | None) -> None:
    """Unknown photos among those that set a threshold pull it down until they are accepted."""
    if old is None or not len(scores):
        return
    rejected, expected = int((scores < old.value).sum()), 1 - old.tpr
    # Three standard errors, and no less than a share that matters.
    if rejected / len(scores) > expected + max(0.1, 3 * math.sqrt(expected * old.tpr / len(scores))):
        warn(
            f"The old threshold rejects {rejected} of these {len(scores)} photos, where about {percent(expected)}% of "
            "known ones would be. If some are of unknown things, the new threshold will accept such things: calibrate "
            "on photos of the known classes only, and give mixed ones to `review`."
        )
