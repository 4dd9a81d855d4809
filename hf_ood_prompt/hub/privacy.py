"""What a model's files may say of its owner's data and machine.

A set of photos keeps its name only if that is known to be typed, or to be a Hub id. An old record does not tell.
"""

import itertools
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..text import HubId
from .formats import ADAPTER_CONFIG, read_json

HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
KNOWN_PHOTOS = "known photos"
# It cannot be left empty as a backbone's name is, because that means a model with no second encoder.
LOCAL_ENCODER = "(a local folder)"


def is_local(name: str) -> bool:
    """Whether a backbone or an encoder is named by a path, and not by a Hub id."""
    return not HUB_ID.fullmatch(name) or os.path.exists(name)


def public_training(training: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The record of a run, without the hashes of photos or the name of a folder."""
    if training is None:
        return None
    public = _without(training, "crops", "digests", "data")
    if "settings" in public:
        public["settings"] = {name: value for name, value in public["settings"].items() if not _is_path(value)}
    return public


def public_results(results: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The summary of an evaluation, without subfolders, and with a number for each set that a folder named."""
    if results is None:
        return None
    public = dict(results)
    kept = {name for name in results.get("public_names", ()) if not _is_path(name)}
    known = results.get("id", results).get("name")
    known = str(known) if isinstance(known, HubId) or known in kept else KNOWN_PHOTOS
    if "name" in results:  # A segmenter is measured on one set.
        public["name"] = known
    if "id" in results:
        public["id"] = {**results["id"], "name": known}
    numbered = (f"unknown set {number}" for number in itertools.count(1))
    unused = (name for name in numbered if name not in kept)
    names = {name: name if name in kept else next(unused) for name in results.get("ood", ())}
    if "ood" in results:
        public["ood"] = {names[name]: _without(figures, "folders") for name, figures in results["ood"].items()}
        if "classes" in results:
            public["classes"] = [_with_sets_renamed(row, names) for row in results["classes"]]
    public["public_names"] = [known, *names.values()]
    return public


def public_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """The header of a detector's file. Every method's passes through here, so none can forget."""
    rules: dict[str, Callable[[Any], Any]] = {
        "training": public_training,
        "adaptation": public_training,
        "results": public_results,
    }
    return {name: rules[name](value) if name in rules else value for name, value in record.items()}


def remove_local_paths(folder: Path) -> list[str]:
    """From the config that was just written there. Returns a sentence for each part that its reader must now find."""
    config = read_json(folder / ADAPTER_CONFIG)
    removed = []
    for part, key, instead in (("backbone", "base_model_name_or_path", None), ("encoder", "encoder", LOCAL_ENCODER)):
        if config.get(key) and is_local(config[key]):
            config[key] = instead
            removed.append(
                f"This model has a local {part}, whose path is left out. Whoever opens it needs a copy of that folder, "
                f"and must say where it is with --{part}."
            )
    if removed:
        (folder / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2) + "\n")
    return removed


def _without(record: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name not in names}


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and os.path.isabs(value)


def _with_sets_renamed(row: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {**row, "ood_accepted_as_it": {names[name]: count for name, count in row["ood_accepted_as_it"].items()}}
