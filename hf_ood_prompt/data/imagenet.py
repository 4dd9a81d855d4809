"""The classes of ImageNet-1k, and the names that work on CLIP gives them. `imagenet_names/LICENSE` has the credit."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ..errors import InputError, quoted, warn

SIZE = 1000
SHARED_NAMES = ("missile", "sunglasses")  # Each names two classes, and published figures depend on that.


@cache
def _rows() -> list[list[str]]:
    """WordNet id, usual name and WordNet's words, by label."""
    text = (Path(__file__).parent / "imagenet_names" / "classes.tsv").read_text(encoding="utf-8")
    return [line.split("\t") for line in text.splitlines()]


@cache
def _labels() -> dict[str, int]:
    # WordNet calls the bird and the machine "crane". A ClassLabel cannot repeat a name, so the second gets a 2.
    return {key: label for label, row in enumerate(_rows()) for key in row[::2]} | {"crane": 134, "crane2": 517}


def class_number(name: str) -> int:
    """The number that a name spells, or ImageNet's label for a WordNet id or its words. Otherwise -1."""
    return int(name) if re.fullmatch(r"\d{1,18}", name) else _labels().get(name, -1)


def means_imagenet(names: object) -> bool:
    """A file of that name wins. A folder does not, as it is likely to be the photos."""
    return str(names).lower() == "imagenet" and not os.path.isfile(str(names))


def imagenet_names(classes: Sequence[str]) -> dict[str, str]:
    """The usual name of each class that is ImageNet's. `classes` are in the order of the data's labels."""
    labels = {name: number for name in classes if (number := class_number(name)) >= 0}
    in_place = all(labels.get(name, place) == place for place, name in enumerate(classes))
    if len(labels) < len(classes) == SIZE and in_place and list(classes) != sorted(classes):
        warn(f"Took the {SIZE:,} classes for ImageNet's, in order: from {classes[0]!r} to {classes[-1]!r}.")
        labels = {name: place for place, name in enumerate(classes)}
    if not labels or max(labels.values()) >= SIZE:
        raise InputError(
            "--names imagenet is for classes named by ImageNet-1k's WordNet ids, long names or labels 0 to 999, and "
            f"not for {quoted([name for name in classes if labels.get(name, SIZE) >= SIZE])}. Give a file of names."
        )
    if max(labels.values()) < len(labels) < SIZE and all(map(str.isdecimal, labels)):
        warn(
            f"The labels 0 to {len(labels) - 1} were taken for ImageNet's first classes, from 'tench' on. If this is a "
            "subset that was numbered anew, those names are wrong: give a file of names, or folders of WordNet ids."
        )
    return {name: _rows()[label][1] for name, label in labels.items()}
