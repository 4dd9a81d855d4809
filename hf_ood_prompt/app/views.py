"""What the page shows, as JSON, in words for someone who does not code."""

from typing import Any

from PIL.Image import Image

from ..defaults import ANSWERED_SCORE
from ..detection.explanation import Explanation
from ..detection.rule import Rule
from ..fewshot.disclosure import disclosure
from ..report.thumbnails import thumbnail
from .names import NONE, counted
from .project import PICTURE_SIDE, Project
from .strictness import known_scores
from .workspace import Workspace


def workspace_view(space: Workspace) -> dict[str, Any]:
    project, step, model, cards = space.project, space.project.step, space.model, space.cards
    held = {photo for photos in cards.values() for photo in photos}
    return {
        "step": step.number,
        "news": step.news,
        "warnings": step.warnings,
        "can_train": space.can_train,
        "project": str(project.folder),
        "trained": bool(model),
        "cards": [
            {"name": name, "photos": photos, "learned": bool(model) and (not name or name in model.class_names)}
            for name, photos in cards.items()
        ],
        "without_picture": [photo for photo in held if not project.has(photo)],
        "file_names": {photo: project.file_names.get(photo, "") for photo in held},
        "pool_names": space.pool.names,
        "sorted": space.pool.sorted(model),
        "changed": step.changed,
        "rejected_at_first": step.rejected_at_first,
        "leaves": _leaves(model) if model else "",
        "questions": [photo for photo in step.questions if photo not in held],
        "quality": _quality(model.head.quality) if model and model.head.quality else [],
        "threshold": _threshold(model) if model and model.threshold is not None else None,
    }


def history_view(project: Project, action: str | None = None) -> dict[str, Any]:
    """What Undo and Redo would do. After either, the news is what it did, and not that of the step now reached."""
    step = project.step
    undone = project.undone
    view: dict[str, Any] = {"to_undo": step.news if len(project.steps) > 1 else None, "to_redo": undone and undone.news}
    if action == "redo":
        view["news"] = f"Redone: {step.news}"
    elif undone and action == "undo":
        view |= {"news": f"Undone: {undone.news}", "warnings": [], "changed": {}}
    return view


def suspects_view(space: Workspace) -> list[dict[str, Any]]:
    return [
        {"photo": each.digest, "label": each.label, "likelier": each.likelier or NONE}
        for each in space.trained.suspects()
        if space.project.has(each.digest)
    ]


def scores_view(space: Workspace) -> list[dict[str, Any]]:
    rows = dict(known_scores(space.trained))
    return [{"photo": photo, "score": score} for photo, score in rows.items() if space.project.has(photo)]


def _leaves(model: Any) -> str:
    """Of a download or an upload."""
    if disclosure(model.head):
        numbers = "numbers from which someone can tell what your classes and some single photos show"
    else:
        numbers = "numbers that sum up what each class looks like"
    return (
        f"Only what you download or upload here leaves this computer: your class names and {numbers}, but no photo "
        "and no file name."
    )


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
        text = "You chose this setting yourself. As it learns more, it goes on keeping the same share of your photos."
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
