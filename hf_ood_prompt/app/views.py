"""What the page shows, as JSON, in words for someone who does not code."""

from typing import Any

from PIL.Image import Image

from ..defaults import ANSWERED_SCORE
from ..detection.explanation import Explanation
from ..detection.rule import Rule
from ..report.thumbnails import thumbnail
from .project import PICTURE_SIDE
from .workspace import Workspace, counted


def workspace_view(space: Workspace) -> dict[str, Any]:
    project, step, model, cards = space.project, space.project.step, space.model, space.cards
    held = {photo for photos in cards.values() for photo in photos}
    return {
        "step": step.number,
        "news": step.news,
        "warnings": step.warnings,
        "can_undo": len(project.steps) > 1,
        "project": str(project.folder),
        "trained": bool(model),
        "cards": [
            {"name": name, "photos": photos, "learned": bool(model) and (not name or name in model.class_names)}
            for name, photos in cards.items()
        ],
        "without_picture": [photo for photo in held if not project.has(photo)],
        "sorted": space.sorted(),
        "questions": [photo for photo in step.questions if photo not in held],
        "quality": _quality(model.head.quality) if model and model.head.quality else [],
        "threshold": _threshold(model) if model and model.threshold is not None else None,
    }


def _quality(quality: dict[str, Any]) -> list[str]:
    if quality["accuracy"] is None:
        return ["Add a second photo to each class, so that it can check itself."]
    right = round(quality["accuracy"] * quality["photos"])
    return [
        f"In its own check, it named {right} of {counted(quality['photos'])} rightly.",
        "Things that look much like one of your classes may still pass. Show it some on the card “None of these”.",
    ]


def _threshold(model: Any) -> dict[str, Any]:
    head, value = model.head, model.threshold
    typical, spread = model._memory.known_scores("default")
    scores = head.reference.scores if head.reference else []
    ends = [typical - 6 * spread, typical + 2 * spread, *([value] if abs(value) < ANSWERED_SCORE / 100 else [])]
    threshold = head.thresholds["default"]
    if threshold.chosen:
        text = "You chose this setting yourself."
    elif threshold.fpr is not None:
        text = f"It is set to let at most {threshold.fpr:.0%} of unknown things pass."
    else:
        keeps = "keeps" if threshold.guaranteed else "aims to keep"
        text = f"It is automatic: it {keeps} about {threshold.tpr:.0%} of the photos of your classes."
    if len(scores):
        text += (
            f" Of {counted(len(scores))} set aside for checking, it keeps {sum(score >= value for score in scores)}."
        )
    return {"value": value, "low": min(ends), "high": max(ends), "chosen": threshold.chosen, "text": text}


def verdict_view(result: Explanation, rule: Rule, image: Image) -> dict[str, Any]:
    """It shows nothing of the model's own photos, which a visitor must not see."""
    return {
        "label": "" if result.is_ood else result.label,
        "unsure": rule.is_unsure(result),
        "top": [[each.label, each.confidence] for each in result.top],
        "picture": thumbnail(image, PICTURE_SIDE),
        "looked": result.attention and thumbnail(result.attention.draw(image), PICTURE_SIDE),
    }
