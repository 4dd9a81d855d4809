"""The app's project: its list of steps in any format version, and what the model of an older step leaves out.

A head's whitening is most of what changes with an answer, and it follows from the shots alone. All else is kept, so
no weight or threshold is ever fitted again.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..fewshot.rounding import compact
from ..fewshot.support import SupportSet
from ..fewshot.terms.prototypes import Prototypes
from ..hub.formats import ADAPTER_WEIGHTS, DETECTOR, read_record, read_tensors
from ..hub.weights import read_examples, reading_detector, write_weights
from .fewshot import examples_from_saved, halved

PROJECT_VERSION = 3
Columns = dict[str, tuple[int, int]]
"""By a tensor's name, the part of the features that it whitens."""


def upgraded_project(saved: dict[str, Any]) -> dict[str, Any]:
    """The content of project.json in today's format. The whole models of earlier formats are still valid."""
    if saved["format_version"] < 2:
        saved = saved | {"steps": [step | {"unsaved": {}} for step in saved["steps"]]}
    if saved["format_version"] < 3:
        saved = {"stamps": {}, "models": {}} | saved | {"undone": []}
    return saved


def repeatable_whitening(folder: Path) -> Columns:
    """The head's tensors that its examples give again, bit for bit."""
    with reading_detector(folder) as (_, tensors, record):
        # A certificate is for these very numbers, and another machine may round otherwise.
        if "examples" not in record or any(each.get("certificate") for each in record["thresholds"].values()):
            return {}
        support = _support(folder, record)
        if support is None or not len(support.shots):
            return {}
        found = {}
        for term, numbers in record["fusion"].items():
            if numbers["kind"] in ("prototypes", "outliers"):
                name = f"terms.{term}.directions"
                columns = numbers["start"], numbers["start"] + tensors[name].shape[1]
                if torch.equal(_whitening(support, columns).float(), tensors[name].float()):
                    found[name] = columns
        return found


def restore_whitening(folder: Path, left_out: Columns) -> None:
    """Complete the model in `folder`, which has zeros for those tensors."""
    if not left_out:
        return
    record = read_record(folder / DETECTOR) or {}
    support = _support(folder, record)
    assert support is not None
    tensors = read_tensors(folder / DETECTOR)
    tensors |= {name: _whitening(support, columns) for name, columns in left_out.items()}
    write_weights(folder, read_tensors(folder / ADAPTER_WEIGHTS), (tensors, record))


def _support(folder: Path, record: dict[str, Any]) -> SupportSet | None:
    saved = read_examples(folder, record)
    return examples_from_saved(*saved).support if saved else None


def _whitening(support: SupportSet, columns: tuple[int, int]) -> Tensor:
    return halved(compact(Prototypes.fit(support, columns).directions))
