"""The report on a selective classifier."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..embedding.image_set import ImageSet
from ..metrics.selective import risk_coverage_curve
from ..report import plots
from ..report.rendering import write_page
from ..report.thumbnails import gallery
from ..text import percent


def write_selective_report(
    summary: dict[str, Any],
    rows: list[list[str]],
    images: ImageSet,
    names: Sequence[str],
    answers: tuple[np.ndarray, np.ndarray],
    threshold: float,
    marked: Mapping[str, tuple[np.ndarray, np.ndarray]],
    file: Path,
) -> None:
    labels, (predicted, confidences) = images.labels, answers
    correct, answered = predicted == labels, confidences > threshold
    curves = {kind: risk_coverage_curve(*each) for kind, each in marked.items()}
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
        rows=rows,
        pictures={
            "Risk against coverage": plots.curves(
                curves, "coverage", "risk", (summary["coverage"], summary["selective_risk"])
            )
        },
        mistakes=gallery(images, names, predicted, confidences, confidences, answered & ~correct),
        classes=[["Class", "Photos", "Accuracy", "Answered"], *classes],
    )
