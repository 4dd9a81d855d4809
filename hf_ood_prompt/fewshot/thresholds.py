"""Each score's threshold, as the owner chose to have it set."""

from dataclasses import replace
from statistics import NormalDist

import torch
from torch import Tensor

from ..detection.head import DEFAULT
from ..detection.thresholds import (
    Threshold,
    calibrated_threshold,
    estimated_threshold,
    photos_needed,
    rounding_margin,
    unknown_needed,
)
from .head import FewShotHead
from .validation import Validation

MIN_SCORES = 4
# The default score is built to have a spread of 1 on known photos. Where no photo has tried that, it is more.
UNTRIED_SPREAD = 1.25


def fit_thresholds(head: FewShotHead, validation: Validation, crops: Tensor | None = None) -> dict[str, Threshold]:
    """Split-conformal where the calibration set is large enough, and otherwise estimated from out-of-fold scores.

    `crops` [shots, views, F] stand in for a class's only photo, which cannot be left out.
    """
    thresholds = _on_calibration_set(head, validation) or _estimated(head, validation, crops)
    if head.examples.calibration_is_doubted:
        return {name: replace(each, doubted=True, guaranteed=False) for name, each in thresholds.items()}
    return thresholds


def _on_calibration_set(head: FewShotHead, validation: Validation) -> dict[str, Threshold] | None:
    examples, count = head.examples, validation.calibration_count
    known, tpr = {name: scores[:count] for name, scores in validation.scores.items()}, examples.tpr
    if examples.fpr and count and len(examples.unknown_calibration) >= unknown_needed(examples.fpr):
        unknown = examples.features_of(examples.unknown_calibration)
        return {name: calibrated_threshold(known[name], head.score(unknown, name), tpr, examples.fpr) for name in known}
    if count >= photos_needed(tpr):
        covered, fair = {photo.label for photo in examples.calibration}, examples.calibration_is_fair
        without = [name for name in examples.classes if name not in covered] if fair else []
        return {
            name: replace(calibrated_threshold(scores, None, tpr, 0), guaranteed=fair, without=without)
            for name, scores in known.items()
        }
    return None


def _estimated(head: FewShotHead, validation: Validation, crops: Tensor | None) -> dict[str, Threshold]:
    support, tpr, count = head.support, head.examples.tpr, len(validation.photos)
    stand_ins = support.shots[:0, None] if crops is None else crops[support.counts[support.shot_labels] == 1]
    is_fused, thresholds = head.examples.terms is not None, {}
    for name, unseen in validation.scores.items():
        scores = unseen
        if stand_ins.numel() and not (is_fused and name == DEFAULT):
            # The best crops are too easy and the worst too hard, and their mean is about right; but a few means have no
            # spread to go by.
            of_crops = head.score(stand_ins.flatten(0, 1), name).reshape(stand_ins.shape[:2])
            scores = torch.cat(
                [unseen, of_crops.mean(1) if count + len(of_crops) >= MIN_SCORES else of_crops.flatten()]
            )
        if is_fused and name == DEFAULT and count < MIN_SCORES:
            threshold = _by_rule(tpr)
        elif len(scores):
            threshold = estimated_threshold(scores, tpr)
        else:
            continue
        # So few calibration photos leave none to spare.
        lowest = [each - rounding_margin(each, scores) for each in unseen[: validation.calibration_count].tolist()]
        thresholds[name] = replace(threshold, value=min([threshold.value, *lowest]))
    return thresholds


def _by_rule(tpr: float) -> Threshold:
    """With no photos to try: as if known photos' scores were normal around 0."""
    return Threshold(-UNTRIED_SPREAD * NormalDist().inv_cdf(tpr), float(str(tpr)), photos=0, guaranteed=False)
