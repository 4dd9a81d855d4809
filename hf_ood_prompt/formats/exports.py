"""An export's settings file, in every version. This imports no torch."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..detection.certificate import Certificate
from ..detection.reference import Reference
from ..detection.rule import Rule
from ..errors import InputError

EXPORT_VERSION = 4
GRAPH = "model.onnx"
WEIGHTS = f"{GRAPH}.data"
SETTINGS = "onnx_config.json"
WEIGHTS_CHECKSUM = "data_sha256"
"""Of `WEIGHTS`, which are written with the graph. So this alone is not in the graph's copy of the settings."""
PROBABILITIES = "probabilities"
"""A value within the graph, since format version 2."""
PIXELS = "pixel_values"
FEATURES = "features"
"""The value within the graph where the encoders end, since format version 4."""
HEAD = "head.onnx"
"""In the graph's metadata, since version 4: all that follows `FEATURES`, as an ONNX model of its own in base64."""
# These need more of the training photos than each class's mean.
EXAMPLE_SCORES = ("knn", "mahalanobis", "relative_mahalanobis")
UNRECORDED = (
    "This export is of an earlier release, which did not record what it holds of single photos. It may hold the "
    "features of each answer, outlier, photo of a retired class and class of one photo, and summaries of outlines."
)


@dataclass(frozen=True)
class ExportSettings:
    class_names: list[str]
    rule: Rule
    preprocessing: dict[str, Any]
    image_size: int
    has_ranking: bool
    """Whether the graph names its `PROBABILITIES`."""
    reference: Reference | None
    checksum: str | None
    """Of the numbers that decide, since format version 4."""
    has_head: bool
    """Whether the graph names its `FEATURES` and carries its `HEAD`."""
    backbone: str | None
    """Its Hub id, if it has one."""
    disclosure: list[str]
    """Sentences on what the export holds of single photos."""
    saved: dict[str, Any]

    @property
    def files(self) -> list[str]:
        return [SETTINGS, GRAPH, WEIGHTS] if WEIGHTS_CHECKSUM in self.saved else [SETTINGS, GRAPH]


@contextmanager
def explain_damage(graph: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The runtimes' errors share no base class.
        cause = " ".join(str(error).split())
        raise InputError(f"{str(graph)!r} is missing or damaged ({cause}). Copy or export it again.") from error


def file_checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def check_parts(folder: Path, settings: ExportSettings, metadata: dict[str, str]) -> None:
    """The files are replaced and copied one by one. `metadata` is the graph's, which has a copy of the settings."""
    copy = json.loads(metadata.get(SETTINGS, "{}"))
    differing = [name for name in copy if copy[name] != settings.saved.get(name)]
    if differing or not copy:
        raise InputError(
            f"{str(folder / SETTINGS)!r} and {GRAPH} come from different exports, or one was edited: they differ in "
            f"{', '.join(differing) or 'everything'}. Copy or export both again. "
            "For another threshold, give --threshold."
        )
    expected = settings.saved.get(WEIGHTS_CHECKSUM)
    if expected and not ((folder / WEIGHTS).is_file() and file_checksum(folder / WEIGHTS) == expected):
        raise InputError(f"{str(folder / WEIGHTS)!r} is damaged, or of another export. Copy or export all files again.")


def read_export_settings(file: Path) -> ExportSettings:
    try:
        saved = json.loads(file.read_bytes())
        version = saved["format_version"]
        if version <= EXPORT_VERSION:
            return _settings(saved)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{str(file)!r} is missing or damaged ({error!r}). Copy or export it again.") from error
    raise InputError(f"{str(file)!r} has format version {version}. Upgrade hf_ood_prompt to open it.")


def _settings(saved: dict[str, Any]) -> ExportSettings:
    certificate = Certificate(**saved["certificate"]) if saved.get("certificate") else None
    steps = saved["preprocessing"]
    return ExportSettings(
        class_names=list(saved["class_names"]),
        rule=Rule(saved["score"], float(saved["threshold"]), certificate, float(saved.get("spread", 0))),
        preprocessing=steps,
        image_size=(steps["center_crop"] or steps["resize"])["height"],
        has_ranking=saved["format_version"] >= 2,
        reference=Reference(**saved["reference"]) if saved.get("reference") else None,
        checksum=saved.get("checksum"),
        has_head=saved["format_version"] >= 4,
        backbone=saved.get("backbone"),
        disclosure=list(saved.get("disclosure", [UNRECORDED])),
        saved=saved,
    )
