"""What a trained model relies on, and how well it can be expected to do, from its own photos alone."""

from collections.abc import Mapping
from typing import Any

from ..detection.head import DEFAULT
from ..text import percent, printable
from .examples import Examples
from .head import FewShotHead
from .validation import ENOUGH_PHOTOS, Validation

POOR_AUROC, POOR_ACCURACY = 0.85, 0.8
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
    """As JSON. Each photo is also scored with its own class removed, which makes it a look-alike of the others."""
    from ..metrics import auroc  # which `predict` does without

    count, labelled = validation.calibration_count, examples.calibration_is_labelled
    on_calibration_set = labelled and count >= ENOUGH_PHOTOS
    rows = slice(count) if on_calibration_set else slice(0 if labelled else count, None)
    right, known, unknown = validation.right[rows], validation.scores[DEFAULT][rows], validation.as_look_alike[rows]
    shares = {name: each.share for name, each in head.fusion.terms.items() if each.term.applies(head.texts)}
    total = sum(shares.values())
    # With one class removed, two must be left to contrast.
    estimated = len(known) > 0 and sum(count > 0 for count in head.counts) >= 3
    return {
        "relies_on": {name: shares[name] / total for name in sorted(shares, key=lambda n: -shares[n]) if shares[name]},
        "photos": len(right),
        "held_out": on_calibration_set,
        "accuracy": float(right.double().mean()) if len(right) else None,
        "lookalike_auroc": auroc(known, unknown) if estimated else None,
    }


def quality_lines(quality: Mapping[str, Any]) -> list[str]:
    shares = [f"{TITLES[name]} {share:.0%}" for name, share in quality["relies_on"].items() if share >= 0.005]
    lines = [f"The score relies on {', '.join(shares) or 'the learned prompts alone'}."]
    if quality["accuracy"] is None:
        return [
            *lines,
            "With at most one photo a class, neither accuracy nor the rejection of look-alikes can be estimated.",
        ]
    photos = "held-out photos" if quality["held_out"] else "photos, each left out in turn"
    lines.append(f"Accuracy on {quality['photos']} {photos}: {percent(quality['accuracy'])}%.")
    if quality["lookalike_auroc"] is None:
        return [*lines, "With fewer than three classes, the rejection of look-alikes cannot be estimated."]
    return [
        *lines,
        f"Best case for look-alikes, by leaving each class out: AUROC {percent(quality['lookalike_auroc'])}."
        " This is no forecast. Real look-alikes are usually closer to your classes than those are to each other, and "
        "many more of them are then accepted. To know how many, run `evaluate` with photos of some.",
    ]


def quality_warnings(quality: Mapping[str, Any]) -> list[str]:
    warnings = []
    if quality["lookalike_auroc"] is not None and quality["lookalike_auroc"] < POOR_AUROC:
        warnings.append(
            f"This model rejects look-alikes poorly (AUROC {percent(quality['lookalike_auroc'])} at best): expect "
            "it to accept many unknown things that resemble its classes. More photos help, also of things to reject."
        )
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
    if words := head.mined_words:
        shown = printable(", ".join(words[:WORDS_SHOWN]))
        lines.append(f"Images that fit one of {len(words)} look-alike words score lower: {shown}. `words` lists all.")
    return "\n".join(lines)
