"""Whether unlabelled photos, or a server's decisions, have drifted from those that a model was calibrated on."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from ..detection.predictor import Predictor
from ..errors import InputError, quoted, warn
from ..images.sources import Images
from .batches import Batch
from .drift_result import Drift
from .naming import model_title
from .paired import FALSE_ALARMS, check_false_alarms
from .server_log import logged_batch, logs_among

FEWEST_REFERENCE = 19
LEFT_OUT = {
    "other_model": "are lines of another model, and are left out",
    "unreadable": "cannot be read, and are left out",
    "copies": "are copies of others, and count only once",
    "seen": "were trained on or are in the reference, and are left out",
}


def drift(
    model: Predictor, images: Images, *, reference: Images | None = None, false_alarms: float = FALSE_ALARMS
) -> Drift:
    """Test, without labels, whether photos differ from the calibration photos: in scores, classes or features.

    Unreadable files, and photos that were trained on or are in the reference, are left out. Copies count once. Of more
    than 2,000 photos, a random 2,000 are tested, and of a log the last 2,000.

    Args:
        model: From `load_model` or `fit`. It may be an export.
        images: Recent photos: paths, folders, PIL images, arrays, open files, or a data set. Or the path of the log
            that `serve --log` wrote for this model.
        reference: Usual photos that were not trained on, or a log of such, in place of the calibration photos. A
            long-tail model needs them.
        false_alarms: How often, at most, photos from the same source as the reference may be said to have drifted.

    Returns:
        What changed and by how much, and in `drifted` whether anything did.

    Raises:
        InputError: The reference has fewer than 19 photos. Or no drift is found, but the photos cannot show that all
            is well: fewer than 10 are usable, or over a fifth are unreadable or show one picture.
    """
    check_false_alarms(false_alarms)
    if not isinstance(model, Predictor):
        raise InputError("drift needs a detector or an export, from load_model or fit.")
    # An export has no head. Asking in this way imports no torch for one.
    head = model._current_head() if hasattr(model, "_current_head") else None
    as_served = bool(logs_among(images) or logs_among(reference))
    by_patches = head is not None and head.patch_score is not None
    notes: list[str] = []
    if reference is not None:
        usual = _batch(model, reference, "reference photos", (), notes, as_served)
        if len(usual.scores) < FEWEST_REFERENCE:
            raise InputError(
                f"The reference has {len(usual.scores)} new photos, and drift needs {FEWEST_REFERENCE}. Add some."
            )
    elif by_patches and as_served:
        raise InputError("The log has scores of patches, and the model keeps none to compare. Give --reference.")
    else:
        usual = _own_reference(model, head, notes)
    new = _batch(model, images, "photos", set(usual.digests), notes, as_served)

    cut = model._rule().threshold
    if by_patches and not as_served:
        cut = None
        notes.append("The scores here are those of whole images, without the patches that `predict` also uses.")
    if head is not None and not as_served and usual.space is None:
        notes.append(
            "The model has no features of its calibration photos, so only the scores and the mix of classes are "
            "tested. To test the features too, give usual photos with --reference."
        )
    for note in notes:
        warn(note)
    doubts = list(new.doubts())
    if len(new.scores):
        found = Drift(model.class_names, cut, usual, new, false_alarms, [*notes, *doubts], model_title(model))
        if found.drifted or not doubts:
            for doubt in doubts:
                warn(doubt)
            return found
    raise InputError("\n".join(["Cannot judge whether these photos have drifted.", *doubts]))


def _batch(model: Any, given: Images, name: str, seen: Collection[str], notes: list[str], as_served: bool) -> Batch:
    logs = logs_among(given)
    if logs:
        learned = model._memory.learned_digests if hasattr(model, "_memory") else ()
        batch = logged_batch(model, logs, {*seen, *learned}, notes)
    else:
        from .photo_batches import photo_batch  # which imports torch

        batch = photo_batch(model, given, name, seen, notes, as_served)
    notes += [f"{count:,} of the {name} {LEFT_OUT[why]}." for why, count in batch.left_out.items() if count]
    return batch


def _own_reference(model: Any, head: Any, notes: list[str]) -> Batch:
    """The calibration photos with their features; or without the examples, how those photos are decided."""
    reference = model.reference if head is None else head.reference
    count = len(reference.scores) if reference else 0
    if count < FEWEST_REFERENCE:
        again = " and export it again" if head is None else ""
        raise InputError(
            f"The model has {count} calibration photos, and drift needs {FEWEST_REFERENCE}. Run `calibrate` "
            f"on usual photos that it was not trained on{again}, or give them with --reference."
        )
    if not reference.is_fair:
        notes.append("Updates took out some calibration photos, so false alarms may be more common.")
    lacking = [name for k, name in enumerate(model.class_names) if k not in reference.labels]
    if lacking:
        notes.append(f"The model labels no calibration photo as {quoted(lacking)}, so such photos count as a change.")
    held_out = None if head is None else model._memory.held_out()
    # Certifying may have taken the reference from other photos than those that are held out.
    if held_out and len(held_out.digests) == count:
        from .photo_batches import feature_batch

        return replace(feature_batch(model, held_out.features), digests=held_out.digests)
    return Batch(np.array(reference.scores), np.array(reference.labels))
