"""What a detector says about one image."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

from ..images.decoding import UnreadableImageError

T = TypeVar("T")


class Prediction(NamedTuple):
    """What a detector says about one image."""

    label: str
    """The best known class, also where `is_ood` is true."""
    confidence: float
    """That class's probability among the known classes."""
    id_score: float
    """Higher for images of the known classes."""
    is_ood: bool | None
    """Whether the score is under its threshold. None, with a warning, where this score has no threshold."""


def raise_unreadable(results: Iterable[tuple[Any, T | UnreadableImageError]]) -> list[T]:
    """The predictions of a stream, which must all have succeeded."""
    predictions = []
    for _, result in results:
        if isinstance(result, UnreadableImageError):
            raise result
        predictions.append(result)
    return predictions
