"""Tables that can be read, and would still give wrong answers."""

from collections import defaultdict

import numpy as np

from ..errors import InputError, quoted, warn
from .attributes import AttributeTable

DOMINANT_SHARE = 0.8
FAR_OUTSIDE = 10


def check_seen_rows(table: AttributeTable, seen: np.ndarray) -> None:
    variances = seen.var(axis=0)
    if not np.ptp(seen, axis=0).any():
        raise InputError(f"In {table.path!r}, all seen classes have the same attributes, so none can be learned.")
    if len(variances) > 2 and variances.max() > DOMINANT_SHARE * variances.sum():
        warn(
            f"In {table.path!r}, the column {table.attributes[variances.argmax()]!r} varies far more than the others, "
            "and will drown them out. Bring it to their range, or remove it."
        )


def check_new_rows(
    unseen: AttributeTable, seen_names: list[str], trained: np.ndarray, now: np.ndarray, present: np.ndarray
) -> None:
    """`trained` and `now` are the seen classes' rows then and in this table, which holds those that are `present`."""
    if present.any() and np.linalg.norm((now - trained)[present]) > 0.5 * np.linalg.norm(trained[present]):
        raise InputError(
            f"In {unseen.path!r}, the seen classes have quite other values than in training. Use the same units and "
            "cell format (50% reads as 0.5), or train again."
        )
    if not 1 / FAR_OUTSIDE < np.abs(unseen.values).max() / np.abs(trained).max() < FAR_OUTSIDE:
        warn(f"In {unseen.path!r}, the new classes' values are on another scale than in training. Check their units.")
    if 0.5 < present.mean() < 1:
        absent = [name for name, found in zip(seen_names, present, strict=True) if not found]
        warn(f"{unseen.path!r} lacks the seen class {quoted(absent)}. Under another spelling, it becomes a candidate.")
    by_values = defaultdict(list)
    for name, row in zip(unseen.classes, unseen.values, strict=True):
        by_values[row.tobytes()].append(name)
    if twins := [" = ".join(names) for names in by_values.values() if len(names) > 1]:
        warn(f"In {unseen.path!r}, {quoted(twins)} have the same attributes, so at most their names tell them apart.")
