"""Intersection over union, pooled over all pixels of a set, for base and novel classes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..defaults import IGNORED
from ..errors import InputError, check_range


def checked_masks(predicted: Any, reference: Any, num_labels: int = IGNORED) -> tuple[np.ndarray, np.ndarray]:
    """Both as [H, W] of uint8."""
    predicted, reference = np.asarray(predicted), np.asarray(reference)
    if predicted.shape != reference.shape or predicted.ndim != 2:
        raise InputError(f"Masks must both be [H, W], not {predicted.shape} and, as the reference, {reference.shape}.")
    for mask in (predicted, reference):
        if mask.dtype.kind not in "biu" or ((mask < 0) | ((mask >= num_labels) & (mask != IGNORED))).any():
            raise InputError(f"Masks must hold whole numbers from 0 to {num_labels - 1}, or {IGNORED}.")
    return predicted.astype(np.uint8, copy=False), reference.astype(np.uint8, copy=False)


def paired(predictions: Iterable[Any], references: Iterable[Any]) -> list[tuple[Any, Any]]:
    predictions, references = list(predictions), list(references)
    if not 0 < len(predictions) == len(references):
        raise InputError(f"Got {len(predictions)} predicted masks and {len(references)} references. Give one of each.")
    return list(zip(predictions, references, strict=True))


def overlap_counts(predicted: Any, reference: Any, num_labels: int) -> np.ndarray:
    """[3, num_labels]: each class's pixels in both masks, in the prediction, and in the reference.

    Pixels with the reference 255 are left out. A prediction of 255 is no class, and so wrong.
    """
    check_range("num_labels", num_labels, 1, IGNORED)
    predicted, reference = checked_masks(predicted, reference, num_labels)
    valid = reference != IGNORED
    parts = (reference[valid & (predicted == reference)], predicted[valid], reference[valid])
    return np.array([np.bincount(part, minlength=num_labels)[:num_labels] for part in parts])


def iou_from_counts(counts: np.ndarray, base: Iterable[int], novel: Iterable[int]) -> dict[str, Any]:
    """A class in neither mask has no IoU, and is left out of the means. A mean of no classes is None."""
    both, predicted, reference = counts
    per_class = [float(i / u) if u else None for i, u in zip(both, predicted + reference - both, strict=True)]

    def mean(values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return sum(known) / len(known) if known else None

    base_iou, novel_iou = (mean(per_class[k] for k in group) for group in (base, novel))
    return {
        "base_iou": base_iou,
        "novel_iou": novel_iou,
        "mean_iou": mean([base_iou, novel_iou]),
        "per_class_iou": per_class,
    }


def segmentation_metrics(
    predictions: Iterable[Any],
    references: Iterable[Any],
    num_labels: int,
    novel: Iterable[int] | int = (),
    background: int | None = None,
) -> dict[str, Any]:
    """The mean IoU of the base classes (all but `novel` and `background`), of the novel ones, and their mean.

    Args:
        predictions: Masks of class ids.
        references: The true ones. 255 is left out.
        num_labels: The number of classes.
        novel: The ids of the novel classes.
        background: An id that no mean counts.

    Returns:
        `per_class_iou`, `base_iou`, `novel_iou` and `mean_iou`.

    Raises:
        InputError: Masks do not fit each other or the classes.
    """
    novel = sorted(set(novel)) if isinstance(novel, Iterable) else [novel]
    for label in [*novel, *([] if background is None else [background])]:
        check_range("A novel or background class", label, 0, num_labels - 1)
    counts = np.sum([overlap_counts(*pair, num_labels) for pair in paired(predictions, references)], axis=0)
    return iou_from_counts(counts, [k for k in range(num_labels) if k not in novel and k != background], novel)
