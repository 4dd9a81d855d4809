"""The parts of the page that show something, as HTML in which users' text stays text."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from ..detection.explanation import Explanation
from ..images.decoding import UnreadableImageError, decode_image
from ..report import plots
from ..report.rendering import page_templates
from ..report.thumbnails import SIDE, thumbnail
from .workspace import Workspace

PHOTOS_SHOWN = 6


@lru_cache(512)
def _picture(file: str, side: int = SIDE) -> str:
    try:
        return thumbnail(decode_image(file, min_side=side), side)
    except UnreadableImageError:  # A shot may have moved since it was learned.
        return ""


def _render(part: str, **facts: Any) -> str:
    parts = page_templates().get_template("app/views.html", globals={"picture": _picture, "most": PHOTOS_SHOWN})
    return str(getattr(parts.module, part)(**facts))


def status(space: Workspace, error: str | None = None) -> str:
    return _render("status", space=space, error=error)


def classes(space: Workspace) -> str:
    shots = space.model.head.support.counts.tolist() if space.model else []
    return _render("classes", space=space, shots=dict(zip(space.class_names, shots, strict=False)))


def verdict(result: Explanation | None, file: str | None = None, shows_shots: bool = True) -> str:
    looked = result and result.attention and file and thumbnail(result.attention.draw(file), 2 * SIDE)
    return _render("verdict", result=result, looked=looked, shows_shots=shows_shots)


def question(space: Workspace) -> str:
    return _render("question", questions=space.questions)


def scores(space: Workspace) -> tuple[np.ndarray, np.ndarray]:
    """Of known photos, the held-out ones where there are any; and of those that were tried or reviewed."""
    head = space.model.head
    known, others = (
        head.examples.features_of(head.examples.calibration or head.examples.shots),
        list(space.others.values()),
    )
    return head.score(known).numpy(), head.score(torch.stack(others)).numpy() if others else np.zeros(0)


def threshold(space: Workspace) -> str:
    if not space.model or space.model.threshold is None:
        return _render("hint", text="A trained model has a threshold, which you can move here.")
    (known, others), cut, files = scores(space), space.model.threshold, list(space.others)
    ranked = [(files[row], others[row]) for row in np.argsort(others)]
    return _render(
        "threshold",
        promise=space.model.head.thresholds["default"].promise(),
        known=known >= cut,
        held_out=len(space.model.head.examples.calibration) > 0,
        kept=[each for each in ranked if each[1] >= cut],
        rejected=[each for each in reversed(ranked) if each[1] < cut],
        plot=len(known)
        and plots.histogram(known, others if len(others) else None, cut, ("known", "tried or reviewed")),
    )
