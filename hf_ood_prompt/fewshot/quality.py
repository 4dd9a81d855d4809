"""What a trained model relies on, and how well it labels its own photos."""

from collections.abc import Mapping
from typing import Any

from ..detection.thresholds import photos_needed
from ..text import percent, printable
from .examples import Examples
from .head import FewShotHead
from .validation import ENOUGH_PHOTOS, Validation

POOR_ACCURACY = 0.8
# Its own classes, each taken as unknown, foretell real look-alikes too badly to give a figure.
HOW_TO_MEASURE = "To measure how many look-alikes it accepts, run `evaluate` with photos of some as `--ood`."
WORDS_SHOWN = 12
TITLES = {
    "names": "the class names",
    "names_alone": "names without photos",
    "last_layer": "the photos (last layer)",
    "middle_layer": "the photos (middle layer)",
    "encoder": "the photos (second encoder)",
    "centre": "the photos (their centre)",
    "focus": "the photos (the regions where the classes differ)",
    "colour": "the photos (the colours of their middle)",
    "edges": "the photos (the outlines in their centre)",
    "prompts": "the class prompts",
    "ood_prompts": "the prompts for unknown things",
    "words": "look-alike words",
}


def estimate_quality(head: FewShotHead, examples: Examples, validation: Validation) -> dict[str, Any]:
    """As JSON."""
    count, labelled = validation.calibration_count, examples.calibration_is_labelled
    on_calibration_set = labelled and count >= ENOUGH_PHOTOS
    rows = slice(count) if on_calibration_set else slice(0 if labelled else count, None)
    right = validation.right[rows]
    shares = {name: each.share for name, each in head.fusion.terms.items() if each.term.applies(head.texts)}
    total = sum(shares.values())
    return {
        "relies_on": {name: shares[name] / total for name in sorted(shares, key=lambda n: -shares[n]) if shares[name]},
        "photos": len(right),
        "held_out": on_calibration_set,
        "accuracy": float(right.double().mean()) if len(right) else None,
    }


def quality_lines(quality: Mapping[str, Any]) -> list[str]:
    shares = [f"{TITLES[name]} {share:.0%}" for name, share in quality["relies_on"].items() if share >= 0.005]
    lines = [f"The score relies on {', '.join(shares) or 'the learned prompts alone'}."]
    if quality["accuracy"] is None:
        return [*lines, "With at most one photo a class, the accuracy cannot be estimated.", HOW_TO_MEASURE]
    if quality["held_out"]:
        photos = "held-out photos"
    elif quality["relies_on"]:
        photos = "photos, each left out in turn"
    else:  # Leaving a photo out refits the terms, and not the prompts.
        photos = "photos, which is optimistic, since they include those that the prompts learned from"
    lines.append(f"Accuracy on {quality['photos']} {photos}: {percent(quality['accuracy'])}%.")
    return [*lines, HOW_TO_MEASURE]


def quality_warnings(quality: Mapping[str, Any]) -> list[str]:
    warnings = []
    if quality["accuracy"] is not None and quality["accuracy"] < POOR_ACCURACY:
        warnings.append(
            f"This model often confuses its own classes (accuracy {percent(quality['accuracy'])}%). "
            "If an earlier warning names a fault of the images, mend that first. Otherwise, give it more photos. "
            "`review --suspects` lists those whose labels are doubtful."
        )
    return warnings


def quality_text(head: FewShotHead) -> str:
    """For the terminal."""
    lines = quality_lines(head.quality) if head.quality else []
    lines += _threshold_lines(head)
    if words := head.mined_words:
        shown = printable(", ".join(words[:WORDS_SHOWN]))
        lines.append(f"Images that fit one of {len(words)} look-alike words score lower: {shown}. `words` lists all.")
    return "\n".join(lines)


def _threshold_lines(head: FewShotHead) -> list[str]:
    """What the threshold rests on. The card has a section of its own for that."""
    threshold = head.thresholds.get(head.score_name(None))
    if threshold is None:
        return []
    line = f"The threshold is {threshold.value:.2f}. {printable(threshold.promise())}"
    if not threshold.guaranteed:
        line += f" For a guarantee, run `calibrate` on {photos_needed(head.policy.tpr)} or more new photos."
    return [line]
