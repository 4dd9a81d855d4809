"""Older repos hold only pickled weights. The Hub converts those of the main branch, in a pull request."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.constants import is_offline_mode
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

from ..errors import InputError

WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json")


def commit_with_safetensors(name: str, snapshot: Path, hub_options: dict[str, Any]) -> str:
    """The commit whose folder in the cache is `snapshot`, or else that of its conversion."""
    from transformers.safetensors_conversion import auto_conversion

    for file in WEIGHT_FILES:
        with suppress(RemoteEntryNotFoundError, LocalEntryNotFoundError):
            hf_hub_download(name, file, revision=snapshot.name, **hub_options)
            return snapshot.name
    # A ref of its own in the Hub's cache ties the conversion to the commit that it is of, for use offline.
    ref = snapshot.parents[1] / "refs" / f"safetensors-of-{snapshot.name}"
    if ref.is_file():
        return ref.read_text()
    refusal = f"No safetensors weights of the backbone {name!r} can be had, and pickled ones are never loaded."
    if Path(hf_hub_download(name, "config.json", **hub_options)).parent != snapshot:
        raise InputError(
            f"{refusal} The revision {snapshot.name} has none, and the Hub converts only the main branch. "
            "Leave the revision out, or give that of a conversion, such as refs/pr/1."
        )
    if hub_options.get("local_files_only") or is_offline_mode():
        if len(cached := _cached_pull_requests(snapshot)) == 1:
            return cached[0]
        raise InputError(f"{refusal} No single conversion of them is cached, and the Hub is switched off.")
    try:
        commit = Path(auto_conversion(name, **hub_options)[0]).parent.name
    except Exception as error:  # The transport's errors share no base class with the client's.
        raise InputError(f"{refusal} The Hub's conversion of them failed: {error!r}") from error
    with suppress(OSError):
        ref.with_suffix(".new").write_text(commit)
        ref.with_suffix(".new").replace(ref)
    return commit


def _cached_pull_requests(snapshot: Path) -> list[str]:
    """Those with safetensors weights, as transformers itself leaves a conversion."""
    commits = (ref.read_text() for ref in (snapshot.parents[1] / "refs/refs/pr").glob("*"))
    return [commit for commit in commits if any((snapshot.parent / commit / file).exists() for file in WEIGHT_FILES)]
