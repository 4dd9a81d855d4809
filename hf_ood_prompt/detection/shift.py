"""Whether a batch of photos shows the known classes under another camera, light or background."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FEWEST_PHOTOS, CLEAR = 6, 0.5
# In units of the default score: the familiarity of half of the clear photos, or of a good part of them, is under these.
LOW_FOR_MOST, LOW_FOR_SOME, SOME = -0.25, -1.0, 0.25
ADVICE = (
    "Most of these photos are rejected, though they clearly fall into the model's classes. The camera, the light or "
    "the background has probably changed. Run `review` on them, answer its questions, and give the sheet to `update`."
)


class Signs(NamedTuple):
    """Of one photo. See `Decisions`."""

    label: int
    is_rejected: bool
    familiarity: float
    clarity: float


def conditions_differ(photos: Sequence[Signs]) -> bool:
    """Look-alikes from the usual camera are familiar, and unrelated things are unclear, so neither counts."""
    clear = [photo for photo in photos if photo.clarity >= CLEAR]
    if len(clear) < FEWEST_PHOTOS or len({photo.label for photo in clear}) < 2:
        return False
    familiarity = np.array([photo.familiarity for photo in clear])
    far_lower = int((familiarity < LOW_FOR_SOME).sum())
    return bool(np.median(familiarity) < LOW_FOR_MOST or far_lower >= max(FEWEST_PHOTOS, SOME * len(clear)))


def rejected_for_conditions(photos: Sequence[Signs]) -> bool:
    """Whether `ADVICE` applies."""
    rejected = [photo for photo in photos if photo.is_rejected]
    clear = [photo for photo in rejected if photo.clarity >= CLEAR]
    return 2 * len(rejected) > len(photos) and 2 * len(clear) >= len(rejected) and conditions_differ(rejected)
