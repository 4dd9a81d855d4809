"""How a head does on known photos that it was not fitted on."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..detection.head import DEFAULT, ROWS_AT_ONCE
from ..detection.thresholds import photos_needed
from .corrections import Corrections
from .cross_validation import all_but_own, folds_of
from .examples import Photo
from .head import FewShotHead

ENOUGH_PHOTOS = 19


@dataclass(frozen=True)
class Validation:
    """The calibration set first. Where that is small or unlabelled, then the shots, each scored out of fold."""

    photos: list[Photo]
    calibration_count: int
    right: Tensor  # [n]
    scores: dict[str, Tensor]  # [n] each. Those but the default may end with the calibration set.
    as_look_alike: Tensor  # [n], the default score with the photo's class removed

    @classmethod
    @torch.autocast("cpu", enabled=False)
    def of(cls, head: FewShotHead, default_only: bool = False) -> Self:
        examples, wanted = head.examples, [DEFAULT] if default_only else list(head.scores())
        count, needed = len(examples.calibration), photos_needed(examples.tpr)
        runs = [(head, examples.calibration, wanted)]
        if count < max(needed, ENOUGH_PHOTOS) or not examples.calibration_is_labelled:
            unanswered = Corrections(head.zero_shot[:0], torch.zeros(0), torch.zeros(0))
            for rest, rows in folds_of(head.support):
                # With the same weights, or each fold's scores would be on a scale of their own.
                fold = replace(head, support=rest, fusion=head.fusion.refit(rest), corrections=unanswered)
                names = wanted if count < needed else [DEFAULT]
                runs.append((fold, [examples.shots[row] for row in rows], names))
        right, as_look_alike = [], []
        scores: dict[str, list[Tensor]] = {name: [torch.zeros(0, dtype=torch.float64)] for name in wanted}
        for each, photos, names in runs:
            features, labels = examples.features_of(photos), examples.labels_of(photos)
            right.append(each.classify(features)[0] == labels)
            for name in names if photos else ():
                scores[name].append(each.score(features, name))
            for rows, own in zip(features.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE), strict=True):
                present = all_but_own(own, len(examples.classes))
                as_look_alike.append(each.fusion.class_scores(rows, each.support, present).amax(-1))
        every = [photo for _, photos, _ in runs for photo in photos]
        joined = {name: torch.cat(each) for name, each in scores.items()}
        return cls(every, count, torch.cat(right), joined, torch.cat(as_look_alike))
