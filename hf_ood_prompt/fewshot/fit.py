"""From examples to a head. This is the only place where a few-shot model is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..detection.head import DEFAULT
from ..detection.policy import ThresholdPolicy, thresholds_for
from ..detection.reference import Reference
from ..detection.thresholds import Threshold
from .corrections import Corrections
from .examples import Examples, Photo
from .fusion import Fusion
from .head import FewShotHead
from .quality import estimate_quality
from .rounding import compact, compact_fields
from .samples import threshold_samples
from .validation import Validation
from .weights import fit_fusion, paper_fusion
from .words import usable_words


@dataclass(frozen=True)
class Fitted:
    """A head, and what it was fitted to."""

    head: FewShotHead
    examples: Examples
    validation: Validation | None = None
    """That the fit made. A model that was read from a file has none."""

    def validated(self) -> Validation:
        return self.validation or Validation.of(self.head, self.examples, self.head.policy.tpr, default_only=True)


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def fit_head(
    examples: Examples,
    policy: ThresholdPolicy | None = None,
    earlier: Fitted | None = None,
    crops: Tensor | None = None,
) -> Fitted:
    """The terms, then the answers, then the thresholds on the scores as they finally are.

    What a change leaves alone is taken from the `earlier` fit. So a new threshold moves no score, and a new name
    for a class withdraws no certificate. `crops` [shots, views, F] stand in for a class's only photo.
    """
    policy = policy or ThresholdPolicy()
    has_same_terms = earlier is not None and examples.has_evidence_of(earlier.examples)
    if earlier and has_same_terms:
        head = replace(earlier.head, classes=examples.classes)
    else:
        examples = examples.without_unused_parts()
        head = fit_terms(examples)
        if earlier:
            head = replace(head, odin=earlier.head.odin)

    head = _with_answers(head, examples)

    validation = Validation.of(head, examples, policy.tpr)
    if earlier and has_same_terms and examples.has_photos_of(earlier.examples) and policy == head.policy:
        head = replace(head, thresholds=_renamed_thresholds(earlier.head, examples))
    else:
        thresholds = thresholds_for(policy, threshold_samples(head, examples, validation, crops))
        head = replace(head, policy=policy, thresholds=thresholds, reference=_reference(examples, validation))

    head = rejecting_retired(head, examples)

    if examples.training is not None:
        head = replace(head, quality=estimate_quality(head, examples, validation))
        head = replace(head, training=training_record(head, examples))
    return Fitted(head, examples, validation)


def fit_terms(examples: Examples) -> FewShotHead:
    """A head that scores and labels by its terms alone: without answers, and without thresholds."""
    words = examples.candidates.at(usable_words(examples))
    support = replace(examples.support, mined=words.embeddings)
    fusion = paper_fusion(support) if examples.terms is None else fit_fusion(support, examples.terms)
    terms = {name: replace(each, term=compact_fields(each.term)) for name, each in fusion.terms.items()}
    return FewShotHead(
        scale=examples.scale,
        zero_shot=compact(examples.zero_shot),
        classes=examples.classes,
        counts=support.counts.tolist(),
        parts=examples.parts,
        texts=compact_fields(support.texts),
        mined_words=words.words,
        negative_words=examples.active_negatives.words,
        is_fused=examples.terms is not None,
        fusion=Fusion(terms, fusion.conditions and compact_fields(fusion.conditions)),
        corrections=Corrections.fit([], examples),
        support=support,
    )


def rejecting_retired(head: FewShotHead, examples: Examples) -> FewShotHead:
    """With an answer for each retired photo that the threshold, as it now is, would accept."""
    if not examples.retired:
        return head
    head = _with_answers(head, examples)
    return _with_answers(head, examples, _still_accepted(head, examples))


def _with_answers(head: FewShotHead, examples: Examples, of_retired: Sequence[Photo] = ()) -> FewShotHead:
    retired = set(examples.retired)
    answers = [photo for photo in examples.answered if photo not in retired]
    return replace(head, corrections=Corrections.fit([*answers, *of_retired], examples))


def training_record(head: FewShotHead, examples: Examples) -> dict[str, Any] | None:
    """The run's record, with the figures of the model as it is now."""
    if examples.training is None:
        return None
    settings = examples.training["settings"] | {
        "outlier_photos": len(examples.outliers) + len(examples.retired),
        "negative_words": len(head.negative_words),
        "mined_words": len(head.mined_words),
    }
    quality = {"quality": head.quality} if head.quality else {}
    return {**examples.training, "photos": len(examples.shots), "settings": settings, **quality}


def _renamed_thresholds(earlier: FewShotHead, examples: Examples) -> dict[str, Threshold]:
    new_names = dict(zip(earlier.classes, examples.classes, strict=True))
    return {
        score: replace(threshold, without=[new_names.get(name, name) for name in threshold.without])
        for score, threshold in earlier.thresholds.items()
    }


def _reference(examples: Examples, validation: Validation) -> Reference | None:
    rows = [row for row, photo in enumerate(examples.calibration) if not photo.answered]
    if not rows:
        return None
    is_fair = examples.calibration_is_fair and len(rows) == len(examples.calibration)
    return Reference.of(validation.predicted[rows], validation.scores[DEFAULT][rows], is_fair)


def _still_accepted(head: FewShotHead, examples: Examples) -> list[Photo]:
    """Of the retired classes' photos. Only these need an answer of their own, which the shipped model holds."""
    if not examples.retired:
        return []
    threshold = head.threshold_value(DEFAULT)
    scores = head.score(examples.features_of(examples.retired)).tolist()
    pairs = zip(examples.retired, scores, strict=True)
    return [photo for photo, score in pairs if threshold is None or score >= threshold]
