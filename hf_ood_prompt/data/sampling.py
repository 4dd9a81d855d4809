"""Seeded choice of the shots, and of the photos held out for the threshold."""

import hashlib
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError, check_range, quoted, warn

# The share of known photos that a threshold on this many keeps has a standard deviation of 1.5 points at 95%.
STEADY_HELD_OUT = 200
MAX_HELD_OUT = 2_000


class ShotSplit(NamedTuple):
    """Two disjoint arrays of row numbers, each in rising order."""

    shots: np.ndarray
    held_out: np.ndarray


def split_shots(
    labels: np.ndarray,
    class_names: Sequence[str],
    shots: int | None,
    seed: int,
    warn_if_short: bool = True,
    optional: Collection[str] = (),
    fewest_held_out: int = 0,
) -> ShotSplit:
    """Draw `shots` rows a class and hold out the rest; with None, every row that is not held out is a shot.

    Only the `optional` classes may be without photos. `fewest_held_out` is what the threshold's guarantee needs.
    """
    if shots is not None:
        check_range("shots", shots, 1, 1_000_000)
    labels = np.asarray(labels, dtype=np.int64)
    counts = np.bincount(labels, minlength=len(class_names))
    if empty := [name for name, count in zip(class_names, counts, strict=True) if count == 0 and name not in optional]:
        raise InputError(f"No photo of the class {quoted(empty)}. Add at least one, or leave the class out.")
    if (
        shots
        and warn_if_short
        and (short := [f"{name} ({n})" for name, n in zip(class_names, counts, strict=True) if 0 < n < shots])
    ):
        warn(
            f"Fewer photos than the {shots} shots asked for in {quoted(short)}. "
            "All the photos of those classes are used."
        )

    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
    shuffled = [
        _generator(seed, f"class {name}").permutation(rows) for name, rows in zip(class_names, by_class, strict=True)
    ]
    if shots is None:
        held_out = _for_threshold(shuffled, fewest_held_out)
        return ShotSplit(np.setdiff1d(np.arange(len(labels)), held_out), held_out)

    chosen = [rows[:shots] for rows in shuffled]
    held_out = np.sort(np.concatenate([rows[shots:] for rows in shuffled]))
    if len(held_out) > MAX_HELD_OUT:
        held_out = np.sort(_generator(seed, "held out").choice(held_out, MAX_HELD_OUT, replace=False))
    return ShotSplit(np.sort(np.concatenate(chosen)), held_out)


def _for_threshold(shuffled: list[np.ndarray], fewest: int) -> np.ndarray:
    """A fifth of each class's rows, or less where that is more than a steady threshold needs."""
    fifths = [rows[::-1][: len(rows) // 5] for rows in shuffled]
    spare = np.concatenate(fifths)
    if len(spare) < fewest:
        return spare[:0]  # They would give no guarantee, and are worth more as shots.
    most = max(STEADY_HELD_OUT, fewest, sum(len(rows) > 0 for rows in fifths))
    # Each class gives one row first, and then more in proportion to its size.
    turns = np.concatenate([np.linspace(0, 1, len(rows), endpoint=False) for rows in fifths])
    return np.sort(spare[np.argsort(turns, kind="stable")[:most]])


def _generator(seed: int, purpose: str) -> np.random.Generator:
    """Keyed by name, so that adding or removing one class leaves the draws of the others alone."""
    key = unicodedata.normalize("NFC", f"{seed} {purpose}").encode()
    return np.random.default_rng(int.from_bytes(hashlib.sha256(key).digest()))
