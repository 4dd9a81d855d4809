"""The thresholds of a model, from the photos that it holds."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist

import torch
from torch import Tensor

from ..detection.head import DEFAULT
from ..detection.thresholds import Threshold, conformal_threshold, estimated_threshold, photos_needed
from .evidence.weighing import folds
from .head import IDLikeHead

MIN_SCORES = 4
# The default score is built to have a spread of 1 on known photos. Where no photo has tried that, it is more.
UNTRIED_SPREAD = 1.25


def unseen_photos(head: IDLikeHead, enough: int) -> Iterator[tuple[IDLikeHead, Tensor, Tensor]]:
    """Heads, each with photos that it was fitted without and their labels.

    The held-out photos; where they are not `enough`, also the shots in turn. The prompts are not trained again.
    """
    if len(head.held_out):
        yield head, head.held_out, head.held_out_labels
    if len(head.held_out) < enough:
        for rest, rows in folds(head):
            # With the same weights, or each fold's scores would be on a scale of their own.
            yield replace(rest, fitted=head.fusion.refit(rest)), head.shots[rows], head.shot_labels[rows]


def fit_thresholds(head: IDLikeHead, tpr: float, crops: Tensor | None = None) -> dict[str, Threshold]:
    """One for each score: split-conformal where enough photos were held out, and estimated otherwise.

    `crops` [shots, views, F] stand in for a class's only photo, which cannot be left out.
    """
    if len(head.held_out) >= photos_needed(tpr):
        return {name: conformal_threshold(head.score(head.held_out, name), tpr) for name in head.scores()}
    unseen = list(unseen_photos(head, photos_needed(tpr)))
    count = sum(len(labels) for _, _, labels in unseen)
    stand_ins = head.shots[:0, None] if crops is None else crops[head.counts[head.shot_labels] == 1]

    def scores(name: str) -> Tensor:
        # The best crops are too easy and the worst too hard, and their mean is about right; but a few means have no
        # spread to go by.
        of_crops = head.score(stand_ins.flatten(0, 1), name).reshape(stand_ins.shape[:2])
        of_crops = of_crops.mean(1) if count + len(stand_ins) >= MIN_SCORES and of_crops.numel() else of_crops.flatten()
        return torch.cat([*(rest.score(photos, name) for rest, photos, _ in unseen), of_crops])

    thresholds = {name: estimated_threshold(each, tpr) for name in head.scores() if len(each := scores(name))}
    if head.terms is not None and count < MIN_SCORES:
        thresholds[DEFAULT] = threshold_by_rule(tpr)
    return thresholds


def threshold_by_rule(tpr: float) -> Threshold:
    """With no photos to try: as if known photos' scores were normal around 0."""
    return Threshold(-UNTRIED_SPREAD * NormalDist().inv_cdf(tpr), float(str(tpr)), photos=0, guaranteed=False)
