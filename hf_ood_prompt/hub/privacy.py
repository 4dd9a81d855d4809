"""What a model's record may say of its owner's data."""

from collections.abc import Mapping
from typing import Any


def public_training(training: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The record of a run, without the hashes of photos or the name of a folder."""
    if training is None:
        return None
    return {name: value for name, value in training.items() if name not in ("crops", "data")}


def public_results(results: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The summary of an evaluation, without the name of a folder."""
    if results is None:
        return None
    return {**results, "id": {**results["id"], "name": "known photos"}}
