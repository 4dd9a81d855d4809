"""A segmenter's record and support, shared out between the model and its examples."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from ..errors import InputError
from ..hub.formats import DETECTOR, EXAMPLES, RESTORE, read_record, read_tensors, write_tensors
from ..hub.weights import write_weights
from .class_order import check_class_order


@dataclass
class SavedSegmenter:
    """What a segmenter saves beside its weights."""

    record: dict[str, Any]
    """Its "training", "adaptation" and "results"."""
    support: dict[str, Tensor] = field(default_factory=dict)
    """What transduction needs."""
    digests: list[str] = field(default_factory=list)
    """Of the support's photos."""

    @property
    def ships_support(self) -> bool:
        """Whether its owner made the support a part of the model."""
        return bool(self.support) and self.record["adaptation"]["keep_support"] == "everywhere"


def write_segmenter(folder: Path, weights: dict[str, Tensor], saved: SavedSegmenter) -> None:
    shipped = saved.support if saved.ships_support else {}
    private = {} if saved.ships_support else saved.support
    write_weights(folder, weights, (shipped, saved.record))
    if private or saved.digests:
        write_tensors(folder / EXAMPLES, private, {"photos": saved.digests, "model": _checksums(folder)})


def read_segmenter(
    folder: Path, tensors: dict[str, Tensor], record: dict[str, Any], with_examples: bool
) -> SavedSegmenter:
    """`tensors` and `record` are those of the detector's file, which up to version 4 also held the examples."""
    check_class_order(folder, record)
    saved = SavedSegmenter({name: record[name] for name in ("training", "adaptation", "results")}, tensors)
    if saved.record["adaptation"]:
        saved.digests = saved.record["adaptation"].pop("digests", [])
    file = folder / EXAMPLES
    if with_examples and file.exists():
        examples = read_record(file) or {}
        if examples.get("model") != _checksums(folder):
            raise InputError(f"{str(file)!r} is damaged, or belongs to another model. {RESTORE}")
        saved.support = tensors | read_tensors(file)
        saved.digests = examples["photos"]
    return saved


def _checksums(folder: Path) -> list[str]:
    return (read_record(folder / DETECTOR) or {})["digests"]
