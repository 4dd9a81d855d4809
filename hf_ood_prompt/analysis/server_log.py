"""The lines that `serve --log` writes, read as a batch for `drift`."""

import json
import math
import os
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..detection.predictor import Predictor
from ..errors import InputError, quoted
from . import batches
from .batches import Batch, share_asked

SUFFIXES = (".log", ".jsonl")
LONGEST_LINE = 100_000


def logs_among(given: Any) -> list[Path]:
    """All of the paths if they are logs, and none if they are photos."""
    each = given if isinstance(given, list | tuple) else [given]
    logs = [Path(path) for path in each if isinstance(path, str | os.PathLike) and _is_log(Path(path))]
    if 0 < len(logs) < len(each):
        raise InputError(f"{str(logs[0])!r} is a server's log, and the other paths are not. Give logs or photos.")
    return logs


def _is_log(path: Path) -> bool:
    """A table of photos may be JSON lines too, and a rotated log may have any name."""
    if not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        start = file.read(LONGEST_LINE)
    if path.suffix == ".log" or not start:
        return path.suffix in SUFFIXES
    return any(_decision(line) for line in start.splitlines()[:20])


def _decision(line: bytes) -> dict[str, Any] | None:
    try:
        entry = json.loads(line)
        is_whole = (
            isinstance(entry["label"], str)
            and math.isfinite(entry["id_score"])
            and isinstance(entry["is_ood"], bool | None)
        )
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
    return entry if is_whole else None


def _lines(logs: Sequence[Path]) -> Iterator[tuple[str, bytes]]:
    for log in logs:
        with log.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield f"{log.name}:{number}", line


def logged_batch(model: Predictor, logs: Sequence[Path], seen: Collection[str], notes: list[str]) -> Batch:
    """The model's latest decisions, since older ones would hide a recent change. `seen` has digests to leave out."""
    ids = {name: k for k, name in enumerate(model.class_names)}
    fingerprint = model.fingerprint
    latest: deque[dict[str, Any] | None] = deque(maxlen=batches.MOST_PHOTOS)
    others: Counter[str] = Counter()
    total = 0
    for place, line in _lines(logs):
        entry = _decision(line)
        if entry and entry.get("model") != fingerprint:
            others[str(entry.get("model") or "no name")] += 1
            continue
        total += 1
        if entry and entry["label"] in ids:
            latest.append(entry | {"path": str(entry.get("path") or place), "sha256": str(entry.get("sha256", place))})
        else:
            latest.append(None)
    entries = [entry for entry in latest if entry]
    if not entries:
        found = f" Its lines are of {quoted(others)}." if others else ""
        raise InputError(
            f"The log has no decision of this model, {fingerprint!r}.{found} Give the model or export that was "
            "served, with any --threshold, and the file that `serve --log` wrote."
        )

    distinct = {entry["sha256"]: entry for entry in entries}
    kept = [entry for digest, entry in distinct.items() if digest not in seen]
    left_out = {
        "other_model": others.total(),
        "unreadable": len(latest) - len(entries),
        "copies": len(entries) - len(distinct),
        "seen": len(distinct) - len(kept),
    }
    if total > len(latest):
        notes.append(f"Of the {total:,} lines of this model, the last {len(latest):,} were tested.")
    decided = [entry["is_ood"] for entry in kept]
    actions = [entry.get("action") for entry in kept]
    return Batch(
        scores=np.array([entry["id_score"] for entry in kept], float),
        labels=np.array([ids[entry["label"]] for entry in kept], int),
        sources=[entry["path"] for entry in kept],
        digests=[entry["sha256"] for entry in kept],
        is_ood=None if None in decided else np.array(decided, bool),
        asked=share_asked(actions) if model._rule().certificate else None,
        has_pictures=False,
        left_out=left_out,
        files=len(latest),
        most_repeats=max(Counter(entry["sha256"] for entry in entries).values()),
    )
