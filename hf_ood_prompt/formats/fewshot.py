"""A few-shot model's two files as tensors and JSON records: the head, which is shipped, and the examples."""

from dataclasses import asdict, fields, replace
from typing import Any

import torch
from torch import Tensor

from ..backbones.features import REGIONS
from ..fewshot.conditions import Conditions
from ..fewshot.corrections import Corrections
from ..fewshot.examples import Examples, Photo, Role, WordSearch
from ..fewshot.fusion import Fusion
from ..fewshot.head import FewShotHead
from ..fewshot.support import ID_LIKE_SCORES, PromptScores, Texts, Words
from ..hub.privacy import public_training

Saved = tuple[dict[str, Tensor], dict[str, Any]]
HEAD_TEXTS = ("names", "null_prompt", "prompts", "mined", "negatives")
HEAD_LISTS = ("classes", "mined_words", "negative_words")
HEAD_VALUES = ("counts", "is_fused", "quality", "follows_old_rules")
CORRECTION_TENSORS = ("photos", "labels", "radii")
EXAMPLE_TEXTS = ("null_prompt", "zero_shot", "names", "prompts")
EXAMPLE_WORDS = ("negatives", "candidates")
EXAMPLE_VALUES = ("scale", "terms", "calibration_is_labelled", "calibration_is_random", "named_by")
PHOTO_COLUMNS = [each.name for each in fields(Photo) if each.name != "features"]


def saved_head(head: FewShotHead) -> Saved:
    tensors, fusion = head.fusion.saved()
    tensors["zero_shot"] = head.zero_shot
    tensors |= {name: getattr(head.texts, name) for name in HEAD_TEXTS}
    tensors |= {f"corrections.{name}": getattr(head.corrections, name) for name in CORRECTION_TENSORS}
    record = head.record() | {name: getattr(head, name) for name in (*HEAD_LISTS, *HEAD_VALUES, "parts")}
    record["fusion"] = fusion
    record["conditions"] = None
    if head.fusion.conditions:
        record["conditions"] = dict(vars(head.fusion.conditions))
        tensors |= {name: record["conditions"].pop(name) for name in ("class_means", "usual")}
    record["corrections"] = {name: each for name, each in vars(head.corrections).items() if isinstance(each, float)}
    return {name: halved(tensor) for name, tensor in tensors.items()}, record


def head_from_saved(tensors: dict[str, Tensor], record: dict[str, Any], method: PromptScores) -> FewShotHead:
    """As it was saved: nothing is fitted."""
    tensors = {name: tensor.float() if tensor.dtype == torch.float16 else tensor for name, tensor in tensors.items()}
    photos, labels, radii = (tensors[f"corrections.{name}"] for name in CORRECTION_TENSORS)
    conditions = record["conditions"] and Conditions(tensors["class_means"], tensors["usual"], **record["conditions"])
    own: dict[str, Any] = {name: tuple(record[name]) for name in HEAD_LISTS}
    own |= {name: record[name] for name in HEAD_VALUES}
    return FewShotHead(
        **FewShotHead.fields_in(record),
        **own,
        zero_shot=tensors["zero_shot"],
        parts=parts_in(record),
        texts=Texts(scale=record["scale"], method=method, **{name: tensors[name] for name in HEAD_TEXTS}),
        fusion=replace(Fusion.from_saved(tensors, record["fusion"]), conditions=conditions),
        corrections=Corrections(photos, labels, radii, **record["corrections"]),
    )


def saved_examples(examples: Examples) -> Saved:
    tensors = {name: getattr(examples, name) for name in EXAMPLE_TEXTS}
    tensors |= {name: getattr(examples, name).embeddings for name in EXAMPLE_WORDS}
    # The regions and what follows them are most of a row, and float16 holds them exactly.
    rows = examples.features_of(examples.photos)
    start = examples.parts.get(REGIONS, (examples.width,))[0]
    tensors |= {"photos": rows[:, :start], "regions": rows[:, start:].half()}
    record = {name: getattr(examples, name) for name in (*EXAMPLE_VALUES, "classes", "parts", "declared", "vetoed")}
    record |= {name: getattr(examples, name).words for name in EXAMPLE_WORDS}
    record["searches"] = [asdict(search) for search in examples.searches]
    record["photos"] = {name: [getattr(photo, name) for photo in examples.photos] for name in PHOTO_COLUMNS}
    record["training"] = public_training(examples.training)
    record["crops"] = (examples.training or {}).get("crops", [])
    return tensors, record


def examples_from_saved(
    tensors: dict[str, Tensor], record: dict[str, Any], method: PromptScores = ID_LIKE_SCORES
) -> Examples:
    features = torch.cat([tensors["photos"], tensors["regions"].float()], dim=1)
    columns = record["photos"] | {"role": list(map(Role, record["photos"]["role"]))}
    columns.setdefault("confirmed", [False] * len(features))
    own: dict[str, Any] = {name: tensors[name] for name in EXAMPLE_TEXTS}
    own |= {name: record[name] for name in EXAMPLE_VALUES}
    own |= {name: Words(tuple(record[name]), tensors[name]) for name in EXAMPLE_WORDS}
    own |= {name: tuple(record[name]) for name in ("classes", "declared", "vetoed")}
    examples = Examples(
        **own,
        method=method,
        parts=parts_in(record),
        searches=tuple(WordSearch(tuple(each["classes"]), each["count"]) for each in record["searches"]),
        photos=tuple(Photo(*row) for row in zip(features, *map(columns.get, PHOTO_COLUMNS), strict=True)),
        training=record["training"] and record["training"] | {"crops": record["crops"]},
    )
    if features.shape[1] != examples.width or not features.isfinite().all():
        raise ValueError(f"the photos are not rows of {examples.width} finite numbers")
    return examples


def with_examples(head: FewShotHead, examples: Examples) -> FewShotHead:
    """With what its file leaves out: the view of the shots, and the boxes of the crops that the report shows."""
    training = head.training and head.training | {"crops": (examples.training or {}).get("crops", [])}
    return replace(head, support=replace(examples.support, mined=head.texts.mined), training=training)


def check_shapes(head: FewShotHead, ood_prompts: int, size: int) -> None:
    classes = len(head.classes)
    expected = {
        "zero_shot": (classes, size),
        "names": (classes, size),
        "null_prompt": (size,),
        "prompts": (classes + ood_prompts, size),
        "mined": (len(head.mined_words), size),
        "negatives": (len(head.negative_words), size),
    }
    for name, tensor in saved_head(head)[0].items():
        if tensor.shape != expected.get(name, tensor.shape) or not tensor.isfinite().all():
            raise ValueError(f"{name} is not {expected.get(name, tuple(tensor.shape))} finite numbers")
    # The terms' own tensors must fit these.
    head.decide(torch.zeros(1, max(stop for _, stop in head.parts.values())))


def parts_in(record: dict[str, Any]) -> dict[str, tuple[int, int]]:
    return {name: (start, stop) for name, (start, stop) in record["parts"].items()}


def halved(tensor: Tensor) -> Tensor:
    """In float16 where that loses nothing."""
    is_exact = tensor.dtype == torch.float32 and torch.equal(tensor.half().float(), tensor)
    return tensor.half() if is_exact else tensor
