"""The thresholds of a freshly trained model."""

import torch
from torch import Tensor

from ..detection.thresholds import Threshold, conformal_threshold, estimated_threshold, photos_needed
from ..errors import warn
from ..mining.miner import MinedCrops
from .fusion import folds
from .head import IDLikeHead


def fit_thresholds(head: IDLikeHead, held_out: Tensor, mined: MinedCrops, tpr: float) -> dict[str, Threshold]:
    """One for each score: split-conformal where enough photos were held out, cross-validated otherwise."""
    if len(held_out) >= photos_needed(tpr):
        return {name: conformal_threshold(head.score(held_out, name), tpr) for name in head.scores()}
    warn(
        f"Only {len(held_out)} photos are left beside the shots, and a threshold that accepts {100 * tpr:.4g}% of "
        f"known photos needs {photos_needed(tpr)}. It is cross-validated on the shots instead, with no guarantee. "
        "Add photos, lower shots, or run `calibrate` on new photos."
    )
    trials = [(head, held_out), *_cross_validation_trials(head, mined)]
    return {
        name: estimated_threshold(torch.cat([fold.score(rows, name) for fold, rows in trials]), tpr)
        for name in head.scores()
    }


def _cross_validation_trials(head: IDLikeHead, mined: MinedCrops) -> list[tuple[IDLikeHead, Tensor]]:
    """Heads, each with embeddings that it was not fitted on. The learned prompts are not trained again."""
    labels = head.shot_labels
    alone = labels.bincount()[labels] == 1
    # A class's only photo cannot be left out, so its crops stand in. The best are too easy alone, the worst too hard.
    trials = [(head, torch.cat([mined.id_embeddings[alone], mined.outlier_embeddings[alone]], dim=1).flatten(0, 1))]
    for left_out in folds(labels):
        trials.append((head.with_shots(head.shots[~left_out], labels[~left_out]), head.shots[left_out]))
    return trials
