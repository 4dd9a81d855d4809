"""The report on a selective classifier."""

from pathlib import Path

import numpy as np

from ..metrics.selective import risk_coverage_curve
from ..selective.evaluation import OWN, SelectiveEvaluation
from ..text import percent
from . import plots
from .rendering import write_page
from .thumbnails import gallery


def write_selective_report(evaluation: SelectiveEvaluation, file: Path) -> None:
    summary, labels, names = evaluation.summary(), evaluation.images.labels, evaluation.class_names
    (predicted, confidences), correct = evaluation.answers[OWN], evaluation.marked()[1]
    answered = confidences > evaluation.threshold
    curves = {kind: risk_coverage_curve(*evaluation.marked(kind)) for kind in evaluation.answers}
    assert labels is not None
    classes = [
        [
            names[k],
            str((labels == k).sum()),
            percent(correct[labels == k].mean()),
            percent(answered[labels == k].mean()),
        ]
        for k in sorted(np.unique(labels), key=lambda k: correct[labels == k].mean())
    ]
    write_page(
        file,
        "selective.html",
        summary=summary,
        rows=evaluation.rows(),
        pictures={
            "Risk against coverage": plots.curves(
                curves, "coverage", "risk", (summary["coverage"], summary["selective_risk"])
            )
        },
        mistakes=gallery(evaluation.images, names, predicted, confidences, confidences, answered & ~correct),
        classes=[["Class", "Photos", "Accuracy", "Answered"], *classes],
    )
