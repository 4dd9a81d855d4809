"""The report on a selective classifier."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..metrics.selective import risk_coverage_curve
from ..report import plots
from ..report.rendering import write_page
from ..report.thumbnails import gallery
from ..text import percent

if TYPE_CHECKING:
    from .evaluation import SelectiveEvaluation


def write_selective_report(evaluation: SelectiveEvaluation, file: Path) -> None:
    summary, labels, names = evaluation.summary(), evaluation.images.labels, evaluation.class_names
    (predicted, confidences), correct = evaluation.own_answers, evaluation.marked()[1]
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
        "selective/report.html",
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
