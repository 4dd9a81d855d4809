"""A strictness that the user chose is a share of known photos to keep. Every fit moves the scores under it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..defaults import ANSWERED_SCORE
from ..detection.head import DEFAULT


def known_scores(model: Any) -> list[tuple[str, float]]:
    """The model's own photos by digest, each scored by a fit without it."""
    validation = model._adapter.fitted("Strictness").validated()
    rows = zip(validation.photos, validation.scores[DEFAULT].tolist(), strict=True)
    return [(photo.digest, score) for photo, score in rows]


@contextmanager
def keeping_share(model: Any) -> Iterator[None]:
    """Around a change: a threshold that was set by hand then keeps as large a share as it did before."""
    before = _ordered(model) if DEFAULT in model.head.policy.chosen else []
    yield
    if len(before) < 2 or DEFAULT not in model.head.policy.chosen:
        return
    after = _ordered(model)
    if len(after) >= 2 and after != before:
        model.set_threshold(_same_place(model.threshold, before, after))


def _ordered(model: Any) -> list[float]:
    """A photo that an answer decides counts, but as the highest or lowest of the rest: its score is off the scale."""
    scores = [score for _, score in known_scores(model)]
    usual = [score for score in scores if abs(score) < ANSWERED_SCORE / 100]
    return np.sort(np.clip(scores, min(usual), max(usual))).tolist() if usual else []


def _same_place(value: float, before: list[float], after: list[float]) -> float:
    """The same quantile. Under the lowest score or over the highest, the same distance from that."""
    share = np.interp(value, before, np.linspace(0, 1, len(before)))
    beyond = value - np.clip(value, before[0], before[-1])
    return float(np.quantile(after, share) + beyond)
