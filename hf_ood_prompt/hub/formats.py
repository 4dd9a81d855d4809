"""The files of a saved model: JSON and safetensors only, each with a format version."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..errors import InputError

FORMAT_VERSION = 1
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
DETECTOR = "detector.safetensors"
CARD = "README.md"
MODEL_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, DETECTOR, CARD)
RESTORE = "Download or copy the model again."


def check_format_version(version: Any, what: str) -> None:
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{what} has no valid format version ({version!r}), so it is not a model of hf_ood_prompt.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{what} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade hf_ood_prompt to open it."
        )


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    if not file.is_file():
        raise InputError(f"The model in {str(file.parent)!r} lacks {file.name}. {RESTORE}")
    try:
        yield
    except (SafetensorError, ValueError, KeyError) as error:
        raise InputError(f"{str(file)!r} is cut short or damaged ({error}). {RESTORE}") from error


def read_json(file: Path) -> dict[str, Any]:
    with _reading(file):
        content = json.loads(file.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it holds no JSON object")
    return content


def read_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    """From the header alone."""
    with _reading(file), safe_open(file, "pt") as reader:
        return {name: tuple(reader.get_slice(name).get_shape()) for name in reader.keys()}  # noqa: SIM118


def write_tensors(file: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any] | None = None) -> None:
    """`record` goes into the file's header as JSON, so that numbers and the tensors they belong to never part."""
    metadata = {"format": "pt"}
    if record is not None:
        metadata["record"] = json.dumps({"format_version": FORMAT_VERSION, **record})
    file.write_bytes(
        save({name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}, metadata)
    )


def read_tensors(file: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with _reading(file), safe_open(file, "pt") as reader:
        record = json.loads((reader.metadata() or {})["record"])
        # Copies, because the file may be replaced while the model lives.
        tensors = {name: reader.get_tensor(name).clone() for name in reader.keys()}  # noqa: SIM118
    check_format_version(record.pop("format_version", None), repr(str(file)))
    return tensors, record
