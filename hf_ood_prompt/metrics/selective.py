"""Risk against coverage, for a model that answers its most confident cases first."""

from typing import Any

import numpy as np

from ..errors import InputError
from .detection import Scores, as_vector


def risk_coverage_curve(confidences: np.ndarray, correct: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For i = 1..N: the coverage i / N, and the error rate among the first i. Ties get their expected errors."""
    _, groups, sizes = np.unique(-confidences, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(groups, weights=~correct) / sizes, sizes)
    answered = np.arange(1, len(errors) + 1)
    return answered / len(errors), errors.cumsum() / answered


def aurcc(confidences: Scores, correct: Scores) -> float:
    """The area under the risk-coverage curve: the mean of its risks. Lower is better.

    Args:
        confidences: One for each answer.
        correct: Whether each answer is right.

    Returns:
        From 0 to 1.

    Raises:
        InputError: They are empty, or differ in length.
    """
    return float(risk_coverage_curve(*_checked(confidences, correct))[1].mean())


def selective_metrics(confidences: Scores, correct: Scores, threshold: float = -np.inf) -> dict[str, float]:
    """How a classifier does that may abstain.

    Args:
        confidences: One for each answer.
        correct: Whether each answer is right.
        threshold: An answer is given above it.

    Returns:
        `coverage`, the share answered; `selective_risk`, the error rate among those (0 for none); and `aurcc`.

    Raises:
        InputError: They are empty, or differ in length.
    """
    confidences, correct = _checked(confidences, correct)
    answered = confidences > threshold
    return {
        "coverage": float(answered.mean()),
        "selective_risk": float((answered & ~correct).sum() / max(1, answered.sum())),
        "aurcc": aurcc(confidences, correct),
    }


def _checked(confidences: Any, correct: Any) -> tuple[np.ndarray, np.ndarray]:
    confidences, flags = as_vector("confidences", confidences), as_vector("marks of correctness", correct)
    if not 0 < len(confidences) == len(flags) or not np.isin(flags, (0, 1)).all():
        raise InputError("Give one confidence for each answer, at least one, and for each 1 if it is right or else 0.")
    return confidences, flags.astype(bool)
