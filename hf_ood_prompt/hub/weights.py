"""A model's tensor files, tied together so that none can be lost or swapped unnoticed."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from ..errors import InputError, quoted
from ..text import with_whole_characters
from .formats import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    DETECTOR,
    EXAMPLES,
    RESTORE,
    plain_number,
    read_json,
    read_record,
    read_tensors,
    write_tensors,
)
from .privacy import public_record

Tensors = dict[str, Tensor]
Saved = tuple[Tensors, dict[str, Any]]
# The config's lists that say what the rows of the tensors stand for.
ROW_NAMES = ("class_names", "attribute_names", "base", "novel")


def write_examples(folder: Path, examples: Saved) -> str:
    """Returns their checksum, which the detector's record must hold as "examples"."""
    write_tensors(folder / EXAMPLES, *examples)
    return _digest_of_examples(*examples)


def read_examples(folder: Path, detector_record: Mapping[str, Any]) -> Saved | None:
    """None where the model came alone."""
    file = folder / EXAMPLES
    if not file.exists():
        return None
    examples = read_tensors(file), read_record(file) or {}
    if _digest_of_examples(*examples) != detector_record["examples"]:
        raise InputError(
            f"{str(file)!r} is damaged, or belongs to another model or to another state of this one. Put back the "
            "file that was saved with this model, or move it away to use the model alone."
        )
    return examples[0], with_whole_characters(examples[1])


def _digest_of_examples(tensors: Tensors, record: dict[str, Any]) -> str:
    text = json.dumps(record, sort_keys=True, default=plain_number)
    return hashlib.sha256((text + _digest(tensors)).encode()).hexdigest()


def write_weights(folder: Path, weights: Tensors, detector: Saved | None) -> None:
    """`detector` is its tensors and its record; a checkpoint has none. The config must be there already."""
    write_tensors(folder / ADAPTER_WEIGHTS, weights, {"with_detector": detector is not None})
    if detector:
        write_tensors(
            folder / DETECTOR,
            detector[0],
            public_record(detector[1])
            | {"digests": [_digest(weights), _digest(detector[0])], "rows": _row_names(folder)},
        )


def expects_detector(folder: Path) -> bool:
    return (folder / DETECTOR).exists() or bool((read_record(folder / ADAPTER_WEIGHTS) or {}).get("with_detector"))


@contextmanager
def reading_detector(folder: Path) -> Iterator[tuple[Tensors, Tensors, dict[str, Any]]]:
    """The adapter's weights, the detector's tensors and its record. A misfit met while using them is put in words."""
    file = folder / DETECTOR
    record, tensors, weights = read_record(file) or {}, read_tensors(file), read_tensors(folder / ADAPTER_WEIGHTS)
    try:
        if record["digests"] != [_digest(weights), _digest(tensors)]:
            raise ValueError(f"its checksums are not those of its numbers and of {ADAPTER_WEIGHTS}")
        _check_row_names(folder, record.get("rows", {}))
        yield weights, tensors, with_whole_characters(record)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"{str(file)!r} is damaged, or belongs to another adapter ({error}). {RESTORE}") from error


def _row_names(folder: Path) -> dict[str, list[str]]:
    config = read_json(folder / ADAPTER_CONFIG)
    return {key: config[key] for key in ROW_NAMES if key in config}


def _check_row_names(folder: Path, saved: Mapping[str, list[str]]) -> None:
    found = _row_names(folder)
    for key, names in saved.items():
        if found.get(key) != names:
            raise InputError(
                f"The {key} in {str(folder / ADAPTER_CONFIG)!r} are not those of {DETECTOR}, which has "
                f"{quoted(names)}. Put them back. To rename a class of a few-shot model, use `update --rename`."
            )


def _digest(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].detach().float().cpu().numpy().astype("<f4").tobytes())
    return digest.hexdigest()
