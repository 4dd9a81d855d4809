"""The files of a saved model: JSON and safetensors only, each with a format version."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from ..errors import InputError
from ..text import with_whole_characters

FORMAT_VERSION = 5
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
DETECTOR = "detector.safetensors"
EXAMPLES = "examples.safetensors"
EXAMPLES_APART_SINCE = 5
CARD = "README.md"
MODEL_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, DETECTOR, EXAMPLES, CARD)
MAX_JSON_BYTES = 64_000_000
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
    except (SafetensorError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{str(file)!r} is cut short or damaged ({error}). {RESTORE}") from error


def read_json(file: Path) -> dict[str, Any]:
    with _reading(file):
        if file.stat().st_size > MAX_JSON_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_JSON_BYTES:,} bytes")
        content = json.loads(file.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it holds no JSON object")
    return content


def with_whole_names(config: dict[str, Any]) -> dict[str, Any]:
    """A config whose names are spelled as in the model's other files. Its paths stay as they are."""
    paths = ("base_model_name_or_path", "encoder")
    return {key: value if key in paths else with_whole_characters(value) for key, value in config.items()}


def read_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    """From the header alone."""
    with _reading(file), safe_open(file, "pt") as reader:
        return {name: tuple(reader.get_slice(name).get_shape()) for name in reader.keys()}  # noqa: SIM118


def plain_number(value: Any) -> Any:
    """For `json.dumps`: settings may be NumPy scalars."""
    return value.item()


def read_record(file: Path) -> dict[str, Any] | None:
    """What `write_tensors` put in the header; None for a file that another library wrote."""
    with _reading(file), safe_open(file, "pt") as reader:
        text = (reader.metadata() or {}).get("record")
        record = None if text is None else dict(json.loads(text))
    if record is not None:
        check_format_version(record.pop("format_version", None), repr(str(file)))
    return record


def write_tensors(file: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    """`record` goes into the file's header as JSON, so that numbers and the tensors they belong to never part."""
    metadata = {
        "format": "pt",
        "record": json.dumps({"format_version": FORMAT_VERSION, **record}, default=plain_number),
    }
    file.write_bytes(save({name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}, metadata))


def read_tensors(file: Path) -> dict[str, Tensor]:
    # Not mapped, because the file may be replaced while the model lives.
    with _reading(file):
        # A copy is aligned in memory as the saved tensor was, and so rounds the same.
        return {name: tensor.clone() for name, tensor in load(file.read_bytes()).items()}
