"""Seeded choice of the shots, and of the photos held out for the threshold."""

import hashlib
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError, check_range, quoted, warn

DEFAULT_SHOTS = 16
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
) -> ShotSplit:
    """Draw `shots` rows a class and hold out the rest; with None, hold out a fifth and draw up to 16 of the rest.

    Only the `optional` classes may be without photos.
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

    chosen, spare = [], []
    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
    for name, rows in zip(class_names, by_class, strict=True):
        rows = _generator(seed, f"class {name}").permutation(rows)
        first_held_out = shots or len(rows) - len(rows) // 5
        chosen.append(rows[:first_held_out][: shots or DEFAULT_SHOTS])
        spare.append(rows[first_held_out:])
    held_out = np.sort(np.concatenate(spare))
    if len(held_out) > MAX_HELD_OUT:
        held_out = np.sort(_generator(seed, "held out").choice(held_out, MAX_HELD_OUT, replace=False))
    return ShotSplit(np.sort(np.concatenate(chosen)), held_out)


def _generator(seed: int, purpose: str) -> np.random.Generator:
    """Keyed by name, so that adding or removing one class leaves the draws of the others alone."""
    key = unicodedata.normalize("NFC", f"{seed} {purpose}").encode()
    return np.random.default_rng(int.from_bytes(hashlib.sha256(key).digest()))
