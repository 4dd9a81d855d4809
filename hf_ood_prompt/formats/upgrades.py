"""Heads of format versions 1 and 2, as today's. They keep their terms and thresholds, and so their decisions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .. import defaults
from ..backbones.features import LAST_LAYER
from ..detection.head import DEFAULT
from ..detection.odin import OdinSettings
from ..detection.thresholds import Threshold
from ..fewshot.corrections import Corrections
from ..fewshot.examples import UNKNOWN, Examples, Photo, Role, Words, WordSearch
from ..fewshot.fusion import Fusion, Weighted
from ..fewshot.head import FewShotHead
from ..fewshot.support import SupportSet
from ..fewshot.terms.names import Names
from ..fewshot.terms.negatives import Negatives
from ..fewshot.terms.ood_prompts import OodPrompts
from ..fewshot.terms.outliers import Outliers
from ..fewshot.terms.prompt_odds import PromptOdds
from ..fewshot.terms.prompts import Prompts
from ..fewshot.terms.prototypes import Prototypes
from ..fewshot.weights import NAMES, NEGATIVES, OOD_PROMPTS, OUTLIERS, PROMPTS, TERMS

# Version 1 kept these in its code.
CONTRAST, PROMPT_WEIGHT = 0.7, 0.2
NEGATIVE_WEIGHT, NEGATIVE_MARGIN_LOGITS, OUTLIER_MARGIN = 0.8, 3.0, 0.1


def head_from_version_1(tensors: dict[str, Tensor], record: dict[str, Any], classes: Sequence[str]) -> FewShotHead:
    """Its shots have the last layer alone, and it kept no calibration set."""
    no_rows, no_labels = tensors["names"][:0], tensors["shot_labels"][:0]
    lacking = dict.fromkeys(("mined", "held_out", "corrections.photos"), no_rows)
    lacking |= {"held_out_labels": no_labels, "corrections.labels": no_labels, "corrections.radii": torch.zeros(0)}
    lists = ("mined_words", "vetoed_words", "held_out_digests", "outlier_digests", "outlier_classes")
    record = {name: [] for name in lists} | record
    record |= {"held_out_is_labelled": True, "held_out_is_random": True, "correction_margin": 1.0, "fusion": {}}
    record |= {"parts": {LAST_LAYER: (0, no_rows.shape[1])}, "terms": list(TERMS) if record["fused"] else None}
    head = head_from_version_2(tensors | lacking, record, classes)
    old = {name.removeprefix("fusion."): value for name, value in tensors.items() if name.startswith("fusion.")}
    return replace(head, fusion=_fusion_of_version_1(head.support, old, record["fused"]))


def head_from_version_2(tensors: dict[str, Tensor], record: dict[str, Any], classes: Sequence[str]) -> FewShotHead:
    thresholds = {name: Threshold(**threshold) for name, threshold in record["thresholds"].items()}
    default, training = thresholds.get(DEFAULT), record["training"] and dict(record["training"])
    quality, photos = training and training.pop("quality", None), _photos(tensors, record, classes)
    examples = Examples(
        scale=record["scale"],
        parts={name: (start, stop) for name, (start, stop) in record["parts"].items()},
        terms=record["terms"],
        null_prompt=tensors["blank"],
        classes=tuple(classes),
        zero_shot=tensors["zero_shot"],
        names=tensors["names"],
        prompts=tensors["prompts"],
        declared=tuple(sorted(set(classes) - {photo.label for photo in photos})),
        negatives=Words(tuple(record["negative_words"]), tensors["negatives"]),
        candidates=Words(tuple(record["mined_words"]), tensors["mined"]),
        searches=(WordSearch(tuple(classes), None),) if record["mined_words"] else (),
        vetoed=tuple(record["vetoed_words"]),
        photos=tuple(photos),
        calibration_is_labelled=record["held_out_is_labelled"],
        calibration_is_random=record["held_out_is_random"],
        tpr=default.tpr if default and 0 < default.tpr < 1 else defaults.TPR,
        given_thresholds=thresholds,
        odin=OdinSettings(**record["odin"]),
        training=training,
        results=record["results"],
    )
    # That version put an answered photo just beyond the threshold.
    answered, labels, radii = (tensors[f"corrections.{name}"] for name in ("photos", "labels", "radii"))
    margin, beyond = record["correction_margin"], defaults.ANSWERED_SCORE
    low, high = (default.value - margin, default.value + margin) if default else (beyond, -beyond)
    return FewShotHead(
        examples=examples,
        word_rows=range(len(record["mined_words"])),
        support=examples.support,
        fusion=Fusion.from_saved(tensors, record["fusion"]),
        corrections=Corrections(answered, labels, radii, margin, low, high),
        thresholds=thresholds,
        quality=quality,
    )


def _photos(tensors: dict[str, Tensor], record: dict[str, Any], classes: Sequence[str]) -> list[Photo]:
    """Version 2 held an answered photo a second time, as its embedding alone."""

    def named(labels: Tensor) -> list[str | None]:
        return [None if label == UNKNOWN else classes[label] for label in labels.tolist()]

    size, width = len(tensors["blank"]), tensors["shots"].shape[1]
    corrected = zip(tensors["corrections.photos"], named(tensors["corrections.labels"]), strict=True)
    answers = {row.numpy().tobytes(): (row, label) for row, label in corrected}
    photos = []
    for rows, labels, digests, role in (
        (tensors["shots"], named(tensors["shot_labels"]), record["shot_digests"], Role.SUPPORT),
        (tensors["held_out"], named(tensors["held_out_labels"]), record["held_out_digests"], Role.CALIBRATION),
        (tensors["outliers"], record["outlier_classes"], record["outlier_digests"], Role.SUPPORT),
    ):
        for index, row in enumerate(rows):
            label, digest = labels[index] if labels else None, digests[index] if digests else ""
            answered = role is Role.SUPPORT and answers.pop(row[:size].numpy().tobytes(), None) is not None
            guides_words = role is Role.SUPPORT and label is not None and not answered
            photos.append(Photo(row, label, digest, role, answered or label is None, guides_words))
    padded = ((torch.nn.functional.pad(row, (0, width - size)), label) for row, label in answers.values())
    return photos + [Photo(row, label, "", Role.COPY, True) for row, label in padded]


def _fusion_of_version_1(support: SupportSet, old: dict[str, Tensor], is_fused: bool) -> Fusion:
    ones = torch.ones(len(support.names))
    terms = {"prompt_odds": Weighted.in_score(PromptOdds(), ones), PROMPTS: Weighted(Prompts(0 * ones), 0 * ones, ones)}
    if old:
        prototypes, weights = _prototypes(old)
        if is_fused:
            weighted = {
                NAMES: (Names(0 * ones), (old["names"] * support.names).sum(-1)),
                LAST_LAYER: (prototypes, support.scale * weights),
                PROMPTS: (Prompts(0 * ones), PROMPT_WEIGHT * ones),
                OOD_PROMPTS: (OodPrompts(0 * ones), PROMPT_WEIGHT * ones),
            }
            terms = {name: Weighted(term, weight, weight) for name, (term, weight) in weighted.items()}
        terms[OUTLIERS] = Weighted.in_score(Outliers.beside(prototypes, OUTLIER_MARGIN), support.scale * ones)
    null_fit = float(support.logits(support.shots, support.null_prompt[None]).sum()) / max(1, len(support.shots))
    terms[NEGATIVES] = Weighted.in_score(Negatives((null_fit + NEGATIVE_MARGIN_LOGITS) * ones), NEGATIVE_WEIGHT * ones)
    return Fusion(terms)


def _prototypes(old: dict[str, Tensor]) -> tuple[Prototypes, Tensor]:
    """The term and its weights [K], which that version had multiplied into `contrasts` and `offsets`."""
    prototypes = old["prototypes"]
    unweighted = prototypes - CONTRAST * (prototypes.sum(0) - prototypes) / max(1, len(prototypes) - 1)
    weights = old["contrasts"].norm(dim=-1) / unweighted.norm(dim=-1)
    removed, directions = torch.linalg.eigh(torch.eye(len(old["whitening"])) - old["whitening"].double())
    # What is smaller is the rounding of the saved matrix.
    kept = max(1, int((removed > 1e-6).sum()))
    directions = (removed.clamp(min=0).sqrt() * directions).T[-kept:].float().contiguous()
    return Prototypes(0, directions, prototypes, CONTRAST, -old["offsets"] / weights), weights
