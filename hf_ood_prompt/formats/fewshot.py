"""A head as tensors and a JSON record: its examples, and all that was fitted to them."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import torch
from torch import Tensor

from ..backbones.features import REGIONS
from ..detection.odin import OdinSettings
from ..detection.thresholds import Threshold
from ..fewshot.corrections import Corrections
from ..fewshot.examples import Examples, Photo, Role, Words, WordSearch
from ..fewshot.fusion import Fusion
from ..fewshot.head import FewShotHead

TEXTS = ("null_prompt", "zero_shot", "names", "prompts")
WORDS = ("negatives", "candidates")
PLAIN = (
    "scale",
    "terms",
    "calibration_is_labelled",
    "calibration_is_random",
    "calibration_is_doubted",
    "tpr",
    "fpr",
    "named_by",
    "training",
    "results",
)
PHOTO_COLUMNS = [each.name for each in fields(Photo) if each.name != "features"]


def saved_form(head: FewShotHead) -> tuple[dict[str, Tensor], dict[str, Any]]:
    examples, (tensors, fusion) = head.examples, head.fusion.saved()
    corrections = vars(head.corrections)
    tensors |= {f"corrections.{name}": value for name, value in corrections.items() if isinstance(value, Tensor)}
    tensors |= {name: getattr(examples, name) for name in TEXTS}
    # The regions and what follows them are most of a row, and float16 holds them exactly.
    rows, start = examples.features_of(examples.photos), examples.parts.get(REGIONS, (examples.width,))[0]
    tensors |= {"photos": rows[:, :start], "regions": rows[:, start:].half()}
    tensors |= {name: getattr(examples, name).embeddings for name in WORDS}
    record = {name: getattr(examples, name) for name in (*PLAIN, "parts", "declared", "vetoed")}
    return tensors, record | {
        **{name: getattr(examples, name).words for name in WORDS},
        "searches": [asdict(search) for search in examples.searches],
        "photos": {name: [getattr(photo, name) for photo in examples.photos] for name in PHOTO_COLUMNS},
        "given_thresholds": list(examples.given_thresholds),
        "odin": asdict(examples.odin),
        "word_rows": list(head.word_rows),
        "fusion": fusion,
        "corrections": {name: value for name, value in corrections.items() if not isinstance(value, Tensor)},
        "thresholds": {name: asdict(threshold) for name, threshold in head.thresholds.items()},
        "quality": head.quality,
    }


def head_from_saved(tensors: dict[str, Tensor], record: dict[str, Any], classes: Sequence[str]) -> FewShotHead:
    """As it was saved: nothing is fitted."""
    thresholds = {name: Threshold(**threshold) for name, threshold in record["thresholds"].items()}
    features = torch.cat([tensors["photos"], tensors["regions"].float()], dim=1)
    columns = record["photos"] | {"role": list(map(Role, record["photos"]["role"]))}
    own: dict[str, Any] = {name: tensors[name] for name in TEXTS} | {name: record[name] for name in PLAIN}
    own |= {name: Words(tuple(record[name]), tensors[name]) for name in WORDS}
    examples = Examples(
        **own,
        parts={name: (start, stop) for name, (start, stop) in record["parts"].items()},
        classes=tuple(classes),
        declared=tuple(record["declared"]),
        vetoed=tuple(record["vetoed"]),
        searches=tuple(WordSearch(tuple(each["classes"]), each["count"]) for each in record["searches"]),
        photos=tuple(Photo(*row) for row in zip(features, *map(columns.get, PHOTO_COLUMNS), strict=True)),
        given_thresholds={name: thresholds[name] for name in record["given_thresholds"]},
        odin=OdinSettings(**record["odin"]),
    )
    photos, labels, radii = (tensors[f"corrections.{name}"] for name in ("photos", "labels", "radii"))
    return FewShotHead(
        examples=examples,
        word_rows=record["word_rows"],
        support=replace(examples.support, mined=examples.candidates.embeddings[record["word_rows"]]),
        fusion=Fusion.from_saved(tensors, record["fusion"]),
        corrections=Corrections(photos, labels, radii, **record["corrections"]),
        thresholds=thresholds,
        quality=record["quality"],
    )


def check_shapes(head: FewShotHead, ood_prompts: int, size: int) -> None:
    examples, classes = head.examples, len(head.examples.classes)
    if head.support.shots.shape[1] != examples.width:
        raise ValueError(f"the photos have not {examples.width} features")
    expected = {
        "zero_shot": (classes, size),
        "names": (classes, size),
        "null_prompt": (size,),
        "prompts": (classes + ood_prompts, size),
        **{name: (len(getattr(examples, name).words), size) for name in WORDS},
    }
    for name, tensor in saved_form(head)[0].items():
        if tensor.shape != expected.get(name, tensor.shape) or not tensor.isfinite().all():
            raise ValueError(f"{name} is not {expected.get(name, tuple(tensor.shape))} finite numbers")
    # The terms' own tensors must fit these.
    row = torch.zeros(1, examples.width)
    head.default_score(row), head.class_logits(row)
