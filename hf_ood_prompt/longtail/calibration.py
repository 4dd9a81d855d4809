"""The long-tail threshold: which photos are left out together, and the cut through their scores."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..detection.thresholds import Threshold, estimated_threshold, photos_needed

FOLDS = 5


def deal_folds(labels: Tensor, seed: int) -> Tensor:
    """[N]: each photo's fold. Every class is spread evenly over the folds; its only photo is in none, and gets -1."""
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    order = shuffled[labels[shuffled].argsort(stable=True)]
    order = order[labels.bincount()[labels[order]] > 1]
    folds = torch.full_like(labels, -1)
    folds[order] = torch.arange(len(order)) % FOLDS
    return folds


def balanced_threshold(scores: Tensor, labels: Tensor, tpr: float, without: list[str]) -> Threshold:
    """From cross-fitted scores, with the same weight for every class: counted by photo, the head would decide alone.

    With the n photos' weights summing to n, it is the highest score up to which they sum to at most (n + 1)(1 - tpr),
    or else the lowest. For classes of one size, that is the rank of the split-conformal threshold. It lacks that one's
    guarantee, since the scores come from other models than the one that decides.
    """
    threshold = replace(estimated_threshold(scores, tpr), without=without)
    if len(scores) < photos_needed(tpr):
        return threshold
    order = scores.argsort(stable=True)
    weights = 1 / labels.bincount()[labels[order]].double().numpy()
    summed = np.cumsum(weights / weights.mean())
    rank = int((summed <= (len(scores) + 1) * (1 - tpr) + 1e-9).sum())
    return replace(threshold, value=float(scores[order[max(rank, 1) - 1]]))
