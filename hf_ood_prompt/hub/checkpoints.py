"""Which of a Trainer's checkpoints a run may carry on from."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from ..errors import InputError
from .formats import FORMAT_VERSION, read_json

RUN_FILE = "run.json"
# The Trainer writes this last, so a checkpoint in which it can be read is whole.
STATE_FILE = "trainer_state.json"


def run_signature(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()


def start_checkpoint(folder: Path, signature: str) -> None:
    """Mark the folder as this run's, and as not yet whole."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / STATE_FILE).unlink(missing_ok=True)
    (folder / RUN_FILE).write_text(json.dumps({"format_version": FORMAT_VERSION, "signature": signature}))


def is_resumable(folder: Path, signature: str) -> bool:
    try:
        read_json(folder / STATE_FILE)
        return read_json(folder / RUN_FILE).get("signature") == signature
    except InputError:
        return False


def checkpoints_in(folder: Path) -> list[Path]:
    """Those that this package wrote, whole or not, latest first."""
    found = [path for path in folder.glob("checkpoint-*") if path.name[11:].isdecimal() and (path / RUN_FILE).exists()]
    return sorted(found, key=lambda path: int(path.name[11:]), reverse=True)


def latest_checkpoint(folder: Path, signature: str) -> Path | None:
    return next((path for path in checkpoints_in(folder) if is_resumable(path, signature)), None)


def remove_checkpoints(folder: Path) -> None:
    for path in checkpoints_in(folder):
        (path / STATE_FILE).unlink(missing_ok=True)
        shutil.rmtree(path)
