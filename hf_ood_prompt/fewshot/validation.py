"""How a head does on known photos that it was not fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..detection.head import DEFAULT, ROWS_AT_ONCE
from ..detection.thresholds import photos_needed
from .corrections import Corrections
from .cross_validation import Fold, folds_of, steady_folds
from .examples import Examples, Photo
from .head import FewShotHead

ENOUGH_PHOTOS = 19
# Each fold is a fit of its own, so a large model leaves out only as many shots as a good calibration set has.
ENOUGH_LEFT_OUT = 200


@dataclass(frozen=True)
class Validation:
    """The calibration set first. Where that is small or unlabelled, then shots, each scored out of fold."""

    photos: list[Photo]
    calibration_count: int
    labels: Tensor  # [n]
    predicted: Tensor  # [n]
    scores: dict[str, Tensor]  # [n] each. Those but the default may end with the calibration set.
    as_look_alike: Tensor  # [n], the default score with the photo's class removed

    @property
    def right(self) -> Tensor:
        return self.predicted == self.labels

    @classmethod
    @torch.autocast("cpu", enabled=False)
    def of(cls, head: FewShotHead, examples: Examples, tpr: float, default_only: bool = False) -> Self:
        wanted = [] if default_only else [name for name in head.scores() if name != DEFAULT]
        count = len(examples.calibration)
        needed = photos_needed(tpr)
        runs = [(head, examples.calibration, wanted)]
        if count < max(needed, ENOUGH_PHOTOS) or not examples.calibration_is_labelled:
            unanswered = Corrections.fit([], examples)
            for rest, rows in _folds(head, examples, max(ENOUGH_LEFT_OUT, 10 * needed)):
                # With the same weights, or each fold's scores would be on a scale of their own.
                fold = replace(head, support=rest, fusion=head.fusion.refit(rest), corrections=unanswered)
                runs.append((fold, [examples.shots[row] for row in rows], wanted if count < needed else []))
        trials: list[tuple[Tensor, Tensor, Tensor]] = []
        others: dict[str, list[Tensor]] = {name: [torch.zeros(0, dtype=torch.float64)] for name in wanted}
        for each, photos, names in runs:
            features, labels = examples.features_of(photos), examples.labels_of(photos)
            trials += map(each.trial, features.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE))
            for name in names if photos else ():
                others[name].append(each.score(features, name))
        every = [photo for _, photos, _ in runs for photo in photos]
        predicted, default, as_look_alike = map(torch.cat, zip(*trials, strict=True))
        scores = {DEFAULT: default} | {name: torch.cat(each) for name, each in others.items()}
        return cls(every, count, examples.labels_of(every), predicted, scores, as_look_alike)


def _folds(head: FewShotHead, examples: Examples, enough: int) -> Iterator[Fold]:
    assert head.support is not None
    if len(examples.shots) <= enough:
        return folds_of(head.support)
    return steady_folds(head.support, [photo.digest for photo in examples.shots], enough)
