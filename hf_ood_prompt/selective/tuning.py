"""Choosing the settings and the threshold on seen classes that are held out as if they were unseen."""

from dataclasses import dataclass

import numpy as np

from ..errors import InputError, warn
from ..metrics.selective import aurcc, risk_coverage_curve
from ..progress import progress_bar
from .head import fit_heads
from .names import NameEvidence, fit_names

FOLDS, REPEATS = 3, 3
MIN_CLASSES = 2 * FOLDS
RESIDUALS_A_CLASS = (0.5, 1.0, 2.0)
MIXES = (0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)
DEFAULT_COVERAGE = 0.8


@dataclass
class Validation:
    residuals_a_class: float
    mix: float
    confidences: np.ndarray
    correct: np.ndarray
    names: NameEvidence | None


def residual_size(residuals_a_class: float, classes: int) -> int:
    return max(1, round(residuals_a_class * classes))


def cross_validate(
    embeddings: np.ndarray,
    labels: np.ndarray,
    table: np.ndarray,
    seed: int,
    mix: float | None,
    ahead: np.ndarray | None = None,
) -> Validation:
    """The simplest settings whose AURCC is within a standard error of the best. Folds are few, so the best is noisy.

    With how far each name is `ahead` [photos, classes], the names join in if they lower the AURCC by more than that.
    """
    rng, trials, folds = np.random.default_rng(seed), [], []
    with progress_bar("Choosing settings", REPEATS * FOLDS, "fold") as bar:
        for order in (rng.permutation(len(table)) for _ in range(REPEATS)):
            for unseen in (order[fold::FOLDS] for fold in range(FOLDS)):
                seen, held_out = np.setdiff1d(order, unseen), np.isin(labels, unseen)
                sizes = [residual_size(share, len(seen)) for share in RESIDUALS_A_CLASS]
                heads = fit_heads(
                    embeddings[~held_out], np.searchsorted(seen, labels[~held_out]), table[seen], sizes, seed
                )
                readings = [head.read(embeddings[held_out], table[unseen]) for head in heads]
                trials.append((readings, unseen[readings[0].label] == labels[held_out]))
                folds.append((held_out, unseen))
                bar.update()
    grid = [(each, size) for each in (MIXES if mix is None else [mix]) for size in range(len(RESIDUALS_A_CLASS))]
    areas = np.array(
        [[aurcc(readings[size].confidence(each), right) for readings, right in trials] for each, size in grid]
    )
    excess = areas - areas[areas.mean(axis=1).argmin()]
    # Repeats reuse the same classes, so only the folds count as independent.
    mix, size = grid[int(np.argmax(excess.mean(axis=1) <= excess.std(axis=1, ddof=1) / np.sqrt(FOLDS)))]
    answers, names = [(readings[size].confidence(mix), right) for readings, right in trials], None
    if ahead is not None:
        tried = [
            (readings[size], ahead[rows][:, unseen], (labels[rows, None] == unseen).argmax(1))
            for (readings, _), (rows, unseen) in zip(trials, folds, strict=True)
        ]
        fitted = fit_names(tried, mix)
        named = [(fitted.answer(reading, own, mix), truth) for reading, own, truth in tried]
        with_names = [(confidences, predicted == truth) for (predicted, confidences), truth in named]
        gains = np.array([aurcc(*plain) - aurcc(*each) for plain, each in zip(answers, with_names, strict=True)])
        if gains.mean() > gains.std(ddof=1) / np.sqrt(FOLDS):
            answers, names = with_names, fitted
    confidences, correct = map(np.concatenate, zip(*answers, strict=True))
    return Validation(RESIDUALS_A_CLASS[size], mix, confidences, correct, names)


def check_aim(coverage: float | None, risk: float | None) -> None:
    if coverage is not None and risk is not None:
        raise InputError("coverage contradicts risk: one threshold can aim at only one of them.")
    if not (0 < (1 if coverage is None else coverage) <= 1 and 0 <= (risk or 0) < 1):
        raise InputError(f"coverage and risk are shares between 0 and 1, such as 0.8, not {coverage or risk or 0}.")


def abstention_threshold(
    confidences: np.ndarray, correct: np.ndarray, coverage: float | None, risk: float | None
) -> float:
    """An answer is given above it. Confidences lie within [-1, 1], so -2 answers everything and 2 nothing."""
    check_aim(coverage, risk)
    if risk is None:
        answers = int(np.ceil((coverage or DEFAULT_COVERAGE) * len(confidences) - 1e-9))
    else:
        safe = np.flatnonzero(risk_coverage_curve(confidences, correct)[1] <= risk)
        if not len(safe):
            warn(f"No coverage had a risk of {risk:g} or less on held-out classes, so the model always abstains.")
            return 2.0
        answers = safe[-1] + 1
    last_answered = np.sort(confidences)[-max(1, answers)]
    return float(confidences[confidences < last_answered].max(initial=-2.0))
