"""The scores on which a few-shot model's thresholds are set."""

from torch import Tensor

from ..detection.policy import FEWEST_SCORES, Sample
from .examples import Examples
from .head import FewShotHead
from .validation import Validation


def threshold_samples(
    head: FewShotHead, examples: Examples, validation: Validation, crops: Tensor | None
) -> dict[str, Sample]:
    """`crops` [shots, views, F] stand in for a class's only photo, which cannot be left out."""
    count = validation.calibration_count
    unknown = examples.features_of(examples.unknown_calibration)
    covered = {photo.label for photo in examples.calibration}
    if crops is not None:
        crops = crops[examples.support.counts[examples.support.shot_labels] == 1]
    # With one class removed, two must be left to contrast.
    has_look_alikes = head.fusion.conditions and sum(count > 0 for count in head.counts) >= 3
    # With `calibrate`, the owner has chosen the photos that the threshold is to fit.
    is_calibrated = count > 0 and not examples.calibration_is_labelled
    look_alikes = validation.as_look_alike.tolist() if has_look_alikes and not is_calibrated else []
    samples = {}
    for name, scores in validation.scores.items():
        left_out = scores[count:].tolist()
        if crops is not None and crops.numel() and not head.is_standardised(name):
            left_out += _stand_ins(head, name, crops, len(validation.photos))
        samples[name] = Sample(
            held_out=scores[:count].tolist(),
            unknown=head.score(unknown, name).tolist() if len(unknown) else [],
            left_out=left_out,
            is_fair=examples.calibration_is_fair,
            without=[each for each in examples.classes if each not in covered],
            look_alikes=look_alikes if head.is_standardised(name) else [],
            is_standardised=head.is_standardised(name),
        )
    return samples


def _stand_ins(head: FewShotHead, score: str, crops: Tensor, photos: int) -> list[float]:
    """The best crops are too easy and the worst too hard, and their mean is about right."""
    scores = head.score(crops.flatten(0, 1), score).reshape(crops.shape[:2])
    # A few means have no spread to go by.
    return (scores.mean(1) if photos + len(scores) >= FEWEST_SCORES else scores.flatten()).tolist()
