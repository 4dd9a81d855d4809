"""Risk against coverage, for a model that answers its most confident cases first."""

import numpy as np


def risk_coverage_curve(confidences: np.ndarray, correct: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For i = 1..N: the coverage i / N, and the error rate among the first i. Ties get their expected errors."""
    _, groups, sizes = np.unique(-confidences, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(groups, weights=~correct) / sizes, sizes)
    answered = np.arange(1, len(errors) + 1)
    return answered / len(errors), errors.cumsum() / answered
