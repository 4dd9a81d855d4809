"""An export's settings file, in every version. This imports no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..detection.certificate import Certificate
from ..detection.rule import Rule
from ..errors import InputError

EXPORT_VERSION = 3
GRAPH = "model.onnx"
SETTINGS = "onnx_config.json"
PROBABILITIES = "probabilities"
"""A value within the graph, since format version 2."""


@dataclass(frozen=True)
class ExportSettings:
    class_names: list[str]
    rule: Rule
    preprocessing: dict[str, Any]
    image_size: int
    has_ranking: bool
    """Whether the graph names its `PROBABILITIES`."""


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
    )
