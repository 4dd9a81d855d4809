"""One side of a test for drift: photos as a model decided them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..detection.certificate import ASK
from ..detection.shift import Signs
from .paired import MOST_LOST

# The tests hold a matrix of all pairs, so no more photos than this are tested.
MOST_PHOTOS = 2_000
FEWEST_PHOTOS = 10


@dataclass(frozen=True)
class Batch:
    """The arrays have a row for each photo that is tested."""

    scores: np.ndarray
    labels: np.ndarray
    sources: Sequence[Any] = ()
    """The photos, or for a log their names."""
    digests: Sequence[str] = ()
    space: np.ndarray | None = None
    """Unit rows that are close for similar photos, where the features are known."""
    is_ood: np.ndarray | None = None
    """As a server decided, whose threshold may not be the model's."""
    asked: float | None = None
    """The share whose action is "ask", where the model has a certificate."""
    signs: Sequence[Signs] = ()
    """What tells other conditions from other things. A log has none."""
    has_pictures: bool = True
    left_out: dict[str, int] = field(default_factory=dict)
    """How many were not tested, for each reason."""
    files: int = 0
    """How many were looked at."""
    most_repeats: int = 0
    """How many of those show the most frequent picture."""

    def rejected(self, cut: float | None) -> np.ndarray | None:
        if self.is_ood is not None:
            return self.is_ood
        return None if cut is None else self.scores < cut

    def doubts(self) -> Iterator[str]:
        """The reasons why these photos cannot show that all is well."""
        unreadable = self.left_out.get("unreadable", 0)
        if unreadable > MOST_LOST * self.files:
            yield f"{unreadable:,} of {self.files:,} cannot be read. Check what writes them."
        if self.most_repeats > max(2, MOST_LOST * self.files):
            yield f"{self.most_repeats:,} of {self.files:,} show the same picture. Is the camera frozen or covered?"
        if len(self.scores) < FEWEST_PHOTOS:
            yield (
                f"It takes {FEWEST_PHOTOS} different photos that were not trained on and are not in the reference, "
                f"and there are {len(self.scores)}. Give more."
            )


def share_asked(actions: Sequence[str | None]) -> float:
    return actions.count(ASK) / max(1, len(actions))
