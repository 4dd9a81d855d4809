"""What a detector says about one image."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from ..errors import warn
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


def decide(score_name: str, threshold: float | None) -> Callable[[float], bool | None]:
    """From a score to `is_ood`."""
    if threshold is None:
        warn(f"The score {score_name!r} has no threshold, so is_ood is left empty. Set one with `calibrate`.")
        return lambda _: None
    return lambda score: not score >= threshold  # NaN is rejected


def raise_unreadable(results: Iterable[tuple[Any, T | UnreadableImageError]]) -> list[T]:
    """The predictions of a stream, which must all have succeeded."""
    predictions = []
    for _, result in results:
        if isinstance(result, UnreadableImageError):
            raise result
        predictions.append(result)
    return predictions
