"""The thresholds of a freshly trained model."""

import torch
from torch import Tensor

from ..detection.thresholds import Threshold, conformal_threshold, estimated_threshold, photos_needed
from ..errors import warn
from ..mining.miner import MinedCrops
from .fusion import choose_weight, folds
from .head import IDLikeHead

MIN_SCORES = 4


def fit_thresholds(head: IDLikeHead, held_out: Tensor, mined: MinedCrops, tpr: float) -> dict[str, Threshold]:
    """One for each score: split-conformal where enough photos were held out, cross-validated otherwise."""
    if len(held_out) >= photos_needed(tpr):
        return {name: conformal_threshold(head.score(held_out, name), tpr) for name in head.scores()}
    warn(
        f"Only {len(held_out)} photos are left beside the shots, and a threshold that accepts {100 * tpr:.4g}% of "
        f"known photos needs {photos_needed(tpr)}. It is cross-validated on the shots instead, with no guarantee. "
        "Add photos, lower shots, or run `calibrate` on new photos."
    )
    refits = _refits(head)
    alone = head.shot_labels.bincount()[head.shot_labels] == 1
    crops = torch.cat([mined.id_embeddings[alone], mined.outlier_embeddings[alone]], dim=1)

    def threshold(name: str) -> Threshold:
        scores = [head.score(held_out, name), *(refit.score(left_out, name) for refit, left_out in refits)]
        # A class's only photo cannot be left out, so its crops stand in. The best are too easy and the worst too hard,
        # and their mean is about right; but a few means have no spread to go by.
        crop_scores = head.score(crops.flatten(0, 1), name).reshape(crops.shape[:2])
        enough = len(held_out) + len(head.shots) >= MIN_SCORES
        return estimated_threshold(torch.cat([*scores, crop_scores.mean(1) if enough else crop_scores.flatten()]), tpr)

    return {name: threshold(name) for name in head.scores()}


def _refits(head: IDLikeHead) -> list[tuple[IDLikeHead, Tensor]]:
    """Heads, each with the shots that it was fitted without. The learned prompts are not trained again."""
    shots, labels = head.shots, head.shot_labels
    # One weight for all, or each fold's scores would be on a scale of their own.
    weight = choose_weight(shots, labels, head.names, head.blank, head.scale)
    return [(head.with_shots(shots[~out], labels[~out], weight), shots[out]) for out in folds(labels)]
