"""Few-shot models of format versions 1 to 4, as today's. They keep their terms and thresholds, and so their decisions.

Those versions had one file for the head and the examples. Each step takes that file to a later version's layout.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .. import defaults
from ..backbones.features import LAST_LAYER
from ..detection.head import DEFAULT
from ..detection.odin import OdinSettings
from ..detection.policy import ThresholdPolicy
from ..detection.reference import Reference
from ..detection.thresholds import Threshold
from ..fewshot.corrections import Corrections
from ..fewshot.examples import UNKNOWN, Examples, Photo, Role, WordSearch
from ..fewshot.fit import Fitted, training_record
from ..fewshot.fusion import Fusion, Weighted
from ..fewshot.head import FewShotHead
from ..fewshot.support import PromptScores, SupportSet, Words
from ..fewshot.terms.names import Names
from ..fewshot.terms.negatives import Negatives
from ..fewshot.terms.ood_prompts import OodPrompts
from ..fewshot.terms.outliers import Outliers
from ..fewshot.terms.prompt_odds import PromptOdds
from ..fewshot.terms.prompts import Prompts
from ..fewshot.terms.prototypes import Prototypes, whiten
from ..fewshot.weights import NAMES, NEGATIVES, OOD_PROMPTS, OUTLIERS, PROMPTS, TERMS
from .fewshot import CORRECTION_TENSORS, examples_from_saved, parts_in

# Version 1 kept these in its code.
CONTRAST, PROMPT_WEIGHT = 0.7, 0.2
NEGATIVE_WEIGHT, NEGATIVE_MARGIN_LOGITS, OUTLIER_MARGIN = 0.8, 3.0, 0.1
VERSION_2_FIELDS = {"usual": "baseline", "alike": "within_class_cosine"}


def upgraded(
    version: int, tensors: dict[str, Tensor], record: dict[str, Any], classes: Sequence[str], method: PromptScores
) -> Fitted:
    if version == 1:
        tensors, record = _version_1_as_2(tensors, record)
    if version <= 2:
        examples = _examples_of_version_2(tensors, record, classes, method)
        tensors, record = _head_of_version_2_as_3(tensors, record)
    else:
        examples = _examples_of_version_3(tensors, record, classes, method)
    words = examples.candidates.at(record["word_rows"])
    support = replace(examples.support, mined=words.embeddings)
    # Each photo of a retired class was an outlier of its own.
    outliers = examples.embeddings_of([*examples.outliers, *(p for p in examples.retired if p.role is not Role.COPY)])
    if version == 1:
        old = {name.removeprefix("fusion."): value for name, value in tensors.items() if name.startswith("fusion.")}
        fusion = _fusion_of_version_1(replace(support, outliers=outliers), old, record["fused"])
    else:
        fusion = _fusion_of_version_3(tensors, record["fusion"], outliers)
    photos, labels, radii = (tensors[f"corrections.{name}"] for name in CORRECTION_TENSORS)
    thresholds = {name: Threshold(**threshold) for name, threshold in record["thresholds"].items()}
    head = FewShotHead(
        scale=examples.scale,
        zero_shot=examples.zero_shot,
        policy=ThresholdPolicy(record["tpr"], record["fpr"], _chosen(thresholds), record["calibration_is_doubted"]),
        thresholds=thresholds,
        odin=OdinSettings(**record["odin"]),
        results=record["results"],
        classes=examples.classes,
        counts=support.counts.tolist(),
        parts=examples.parts,
        texts=support.texts,
        mined_words=words.words,
        negative_words=examples.active_negatives.words,
        is_fused=examples.terms is not None,
        fusion=fusion,
        corrections=Corrections(photos, labels, radii, **record["corrections"]),
        quality=record["quality"],
        follows_old_rules=True,
        support=support,
    )
    head = replace(head, training=training_record(head, examples), reference=_reference(head, examples))
    return Fitted(head, examples)


def _chosen(thresholds: Mapping[str, Threshold]) -> dict[str, float]:
    return {name: threshold.value for name, threshold in thresholds.items() if threshold.chosen}


def _reference(head: FewShotHead, examples: Examples) -> Reference | None:
    photos = [photo for photo in examples.calibration if not photo.answered]
    if not photos:
        return None
    labels, _, scores = head.predict(examples.features_of(photos))
    return Reference.of(labels, scores, examples.calibration_is_fair and len(photos) == len(examples.calibration))


def _examples_of_version_3(
    tensors: dict[str, Tensor], record: dict[str, Any], classes: Sequence[str], method: PromptScores
) -> Examples:
    """Version 4 added terms for colours and outlines. Its head keeps them, and the next fit does without."""
    terms = record["terms"] and [name for name in record["terms"] if name in TERMS]
    crops = (record["training"] or {}).get("crops", [])
    return examples_from_saved(tensors, record | {"classes": classes, "terms": terms, "crops": crops}, method)


def _fusion_of_version_3(tensors: dict[str, Tensor], record: dict[str, Any], outliers: Tensor) -> Fusion:
    """The term of the outliers read them from the examples."""
    if OUTLIERS not in record or not len(outliers):
        return Fusion.from_saved(tensors, {name: each for name, each in record.items() if name != OUTLIERS})
    whitened = whiten(outliers, tensors[f"terms.{OUTLIERS}.directions"])
    return Fusion.from_saved(tensors | {f"terms.{OUTLIERS}.outliers": whitened}, record)


def _version_1_as_2(tensors: dict[str, Tensor], record: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Its shots have the last layer alone, and it kept no calibration set."""
    no_rows, no_labels = tensors["names"][:0], tensors["shot_labels"][:0]
    lacking = dict.fromkeys(("mined", "held_out", "corrections.photos"), no_rows)
    lacking |= {"held_out_labels": no_labels, "corrections.labels": no_labels, "corrections.radii": torch.zeros(0)}
    lists = ("mined_words", "vetoed_words", "held_out_digests", "outlier_digests", "outlier_classes")
    record = {name: [] for name in lists} | record
    record |= {"held_out_is_labelled": True, "held_out_is_random": True, "correction_margin": 1.0, "fusion": {}}
    record |= {"parts": {LAST_LAYER: (0, no_rows.shape[1])}, "terms": list(TERMS) if record["fused"] else None}
    return tensors | lacking, record


def _examples_of_version_2(
    tensors: dict[str, Tensor], record: dict[str, Any], classes: Sequence[str], method: PromptScores
) -> Examples:
    photos = _photos(tensors, record, classes)
    training = record["training"] and {name: each for name, each in record["training"].items() if name != "quality"}
    return Examples(
        scale=record["scale"],
        parts=parts_in(record),
        method=method,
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
        training=training,
    )


def _head_of_version_2_as_3(
    tensors: dict[str, Tensor], record: dict[str, Any]
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    def renamed(key: str) -> str:
        prefix, dot, name = key.rpartition(".")
        return prefix + dot + VERSION_2_FIELDS.get(name, name)

    default = record["thresholds"].get(DEFAULT)
    margin = record["correction_margin"]
    # That version put an answered photo just beyond the threshold.
    low = default["value"] - margin if default else defaults.ANSWERED_SCORE
    high = default["value"] + margin if default else -defaults.ANSWERED_SCORE
    record = record | {
        "word_rows": range(len(record["mined_words"])),
        "fusion": {
            name: {renamed(key): value for key, value in term.items()} for name, term in record["fusion"].items()
        },
        "corrections": {"margin": float(margin), "low": low, "high": high},
        "quality": (record["training"] or {}).get("quality"),
        "tpr": default["tpr"] if default and 0 < default["tpr"] < 1 else defaults.TPR,
        "fpr": None,
        "calibration_is_doubted": False,
    }
    return {renamed(key): tensor for key, tensor in tensors.items()}, record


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
        if len(support.outliers):
            outliers = Outliers.beside(prototypes, OUTLIER_MARGIN, support.outliers)
            terms[OUTLIERS] = Weighted.in_score(outliers, support.scale * ones)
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
