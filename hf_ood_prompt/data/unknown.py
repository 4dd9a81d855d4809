"""The one rule for a label, folder or answer that means "none of the classes".

A name is a class if the model has it, or the user lists it as one. Otherwise `unknown` means a photo to reject, and a
word that only sounds like that is refused, since as a class it would be a silent mistake.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError, did_you_mean
from .labels import checked_class_names, own_spelling, read_labels, readable_name

UNKNOWN_LABEL = "unknown"
_SOUNDS_UNKNOWN = re.compile(r"none( of (these|them|the above))?|n/a|others?|unsure|not sure|ood", re.I)


def means_unknown(name: str) -> bool:
    return name.casefold().strip("_. ") == UNKNOWN_LABEL


def sounds_unknown(name: str) -> bool:
    is_slip = name.casefold() != "known" and did_you_mean(name, [UNKNOWN_LABEL], cutoff=0.8)
    return not means_unknown(name) and bool(is_slip or name == "_ask" or _SOUNDS_UNKNOWN.fullmatch(readable_name(name)))


def class_or_unknown(name: str, class_names: Sequence[str] = ()) -> str | None:
    """The name, or None where it means a photo to reject."""
    checked_class_names([name])
    # `predict --copy-to` writes `_unknown`, also for a model that has a class `unknown`.
    if name in class_names or (name != f"_{UNKNOWN_LABEL}" and own_spelling(name, class_names) in class_names):
        return name
    if name == "_ask":
        raise InputError("The folder '_ask' holds photos that the model was unsure of. Sort them, and remove it.")
    if sounds_unknown(name):
        raise InputError(
            f"{name!r} would become a class, but sounds like photos of no class. To reject them, call them "
            f"{UNKNOWN_LABEL!r}. To keep the class, give it another name, or list it in --classes (classes= in Python)."
        )
    return None if means_unknown(name) else name


def split_unknown(dataset: Any, class_names: Sequence[str] = ()) -> tuple[Any, Any]:
    """A data set's rows of classes, and its photos to reject or None. Anything without named labels stays whole."""
    if "label" not in getattr(dataset, "column_names", ()) or not hasattr(dataset, "select"):
        return dataset, None
    codes, names = read_labels(dataset, "label")
    rejected = [code for code in np.unique(codes) if names and class_or_unknown(names[code], class_names) is None]
    if not rejected or names is None:
        return dataset, None
    if (is_unknown := np.isin(codes, rejected)).all():
        raise InputError(f"All these photos are labelled {UNKNOWN_LABEL!r}, which means no class. Add known ones.")
    from datasets import ClassLabel

    kept = [code for code in range(len(names)) if code not in rejected]
    known = dataset.select(np.flatnonzero(~is_unknown)).remove_columns("label")
    feature = ClassLabel(names=[names[code] for code in kept])
    known = known.add_column("label", np.searchsorted(kept, codes[~is_unknown]).tolist(), feature=feature)
    known.info.dataset_name = dataset.info.dataset_name
    return known, dataset.select(np.flatnonzero(is_unknown)).select_columns("image")
