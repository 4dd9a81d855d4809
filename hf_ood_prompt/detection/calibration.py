"""Setting a trained detector's thresholds on new photos."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from ..data.unknown import class_or_unknown
from ..embedding.copies import originals, sketches_of
from ..embedding.embedder import ImageEmbedder, Subset
from ..embedding.image_set import ImageSet
from ..errors import quoted, warn
from ..images.decoding import ImageSource, source_path
from ..text import percent
from .head import Head
from .thresholds import Threshold


@dataclass
class NewPhotos:
    """Photos that may set a threshold: none was trained on, and none is a copy of another."""

    sources: Sequence[ImageSource]
    features: Tensor
    digests: list[str]
    sketches: np.ndarray

    @classmethod
    def among(cls, photos: ImageSet, head: Head, embedder: ImageEmbedder) -> "NewPhotos":
        features, sketches = photos.features(embedder), sketches_of(photos.sources)
        is_new = ~head.trained_on(photos.sources, features).numpy()
        if seen := int((~is_new).sum()):
            warn(f"{seen} of these photos were trained on, and are left out: they would mislead the threshold.")
        rows = np.flatnonzero(is_new & (originals(sketches) == np.arange(len(sketches))))
        if copies := int(is_new.sum()) - len(rows):
            warn(f"{copies} of these photos are copies of others, and count only once.")
        return cls(Subset(photos.sources, rows), features[rows], [photos.digests[row] for row in rows], sketches[rows])


def known_photos(photos: ImageSet, class_names: Sequence[str]) -> ImageSet:
    """Without those of a class folder `unknown`."""
    files = list(map(source_path, photos.sources))
    paths = [Path(file).absolute().parent for file in files if file]
    if len(paths) < len(files) or len({path.anchor for path in paths}) > 1:
        return photos
    depth = len(Path(os.path.commonpath(paths)).parts)
    folders = ["".join(path.parts[depth : depth + 1]) for path in paths]
    rejects = {name for name in set(folders) if name.strip() and class_or_unknown(name, class_names) is None}
    rows = [row for row, name in enumerate(folders) if name not in rejects]
    if len(rows) in (0, len(folders)):
        return photos
    warn(f"Left out {len(folders) - len(rows)} photos in {quoted(rejects)}, which are of no class. See --unknown.")
    return ImageSet(photos.name, Subset(photos.sources, rows), None, photos.skipped)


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
