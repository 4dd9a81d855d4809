"""Telling an export from a saved model, in a folder or on the Hub."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..formats.exports import GRAPH, SETTINGS, WEIGHTS, read_export_settings

SAVED_MODEL = "adapter_config.json"


def is_export(name: str | os.PathLike[str]) -> bool:
    """A folder that also holds the saved model counts as that."""
    has_files = any(os.path.isfile(os.path.join(name, file)) for file in (GRAPH, SETTINGS))
    return has_files and not os.path.exists(os.path.join(name, SAVED_MODEL))


def refuse_export(name: str | os.PathLike[str]) -> None:
    if is_export(name):
        raise InputError(
            f"{os.fspath(name)!r} is an export, which can only predict, with `hf-ood-prompt predict` or `serve`. "
            "Give the saved model that it was exported from."
        )


def find_export(name: str | os.PathLike[str], **options: Any) -> Path | None:
    """The folder of an export, which is downloaded where `name` is a Hub id. None for anything else."""
    name = os.fspath(name)
    if os.path.exists(name) or not find_spec("huggingface_hub"):
        return Path(name) if is_export(name) else None
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    from ..remote import explain_download_errors

    revision = options.get("revision")
    hub_options: dict[str, Any] = {
        key: options[key] for key in ("token", "cache_dir", "local_files_only") if key in options
    }
    with explain_download_errors("model", name):
        if isinstance(try_to_load_from_cache(name, SAVED_MODEL, options.get("cache_dir"), revision), str):
            return None  # A saved model that was opened before costs no further request.
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=[SETTINGS, SAVED_MODEL], **hub_options))
        if not is_export(folder):
            return None
        files = read_export_settings(folder / SETTINGS).files
        commit = folder.name  # so that all files are of one push
        if WEIGHTS in files:
            # A snapshot holds links, and OpenVINO wants the weights to be a file in the graph's own folder.
            folder = hub_options["local_dir"] = folder.parents[1] / "exports" / commit
        if not all((folder / file).is_file() for file in files):
            snapshot_download(name, revision=commit, allow_patterns=files, **hub_options)
    return folder
