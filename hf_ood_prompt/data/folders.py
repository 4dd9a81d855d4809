"""The classes in a folder of class folders, and the signs that it is the wrong level of folders."""

import os
import re
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import InputError, quoted, warn
from ..images.files import TABLE_NAMES, images_by_folder
from .companions import without_companions
from .label_table import read_label_table

SPLIT_NAMES = frozenset({"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"})
# These say what a folder holds, and not what its photos show.
_CONTAINERS = re.compile(
    r"(jpeg)?images?|imgs?|photos|pictures|pics|files|masks?|annotations?|labels|data(set)?|sets?|split|seg|\d+"
)
# Teachable Machine keeps its photos in one folder, as CLASS-!-NUMBER.jpg.
_CLASS_IN_NAME = re.compile(r"(.+)-!-\d+\.\w+")


def scan_class_folders(root: Path, **columns: Any) -> tuple[list[Path], list[str] | None]:
    """The images under `root` and the class of each: the name of its top folder, or None for a flat folder.

    `columns` are for a table of labels that lies there.
    """
    loose, classes = images_by_folder(root)
    if (root / "manifest.json").is_file():
        files = [*loose, *chain(*classes.values())]  # A slash in a class's name makes a folder.
        found = [_CLASS_IN_NAME.fullmatch(file.relative_to(root).as_posix()) for file in files]
        if all(found):
            return files, [each[1] for each in found if each]
    has_classes, listed = sum(bool(images) and not _is_container(name) for name, images in classes.items()) > 1, None
    for table in filter(Path.is_file, (root / name for name in TABLE_NAMES)):
        try:
            listed = listed or read_label_table(table, **columns)
        except InputError as error:  # Such a table may hold captions, or anything else.
            if classes and all(map(_is_container, classes)):
                raise
            if not has_classes:
                warn(f"The labels in {table.name} were not used: {error}")
    if listed and not has_classes:
        named = set(map(os.path.realpath, listed[0]))
        if others := [str(path) for path in chain(loose, *classes.values()) if os.path.realpath(path) not in named]:
            warn(
                f"Left out {len(others):,} image(s) that have no label in the table of {str(root)!r}: "
                f"{quoted(others)}. To use them, give each a row with a label."
            )
        return listed
    if not any(classes.values()):
        return loose, None
    _check_level(root, classes)
    classes = without_companions(root, classes)
    if empty := [name for name, images in classes.items() if not images]:
        raise InputError(
            f"Empty class in {str(root)!r}: no images in {quoted(empty)}. Add photos there, or remove the folder."
        )
    if listed and set(listed[1] or ()) != classes.keys():
        warn(
            f"The classes are taken from the folders in {str(root)!r}, but the table there has other labels. "
            "To use those labels, give the table's path instead of the folder's."
        )
    if loose:
        warn(
            f"Left out {len(loose):,} image(s) lying beside the class folders of {str(root)!r}: "
            f"{quoted([path.name for path in loose])}. Move each into the folder of its class."
        )
    paths = [path for images in classes.values() for path in images]
    return paths, [name for name, images in classes.items() for _ in images]


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z][a-z]+|[^\W\d_]+|\d+", name)]


def _is_container(name: str) -> bool:
    """With a number, as in "Set 1", it may well be a class."""
    return not re.search(r"\d", name) and all(map(_CONTAINERS.fullmatch, _words(name.lower()) or [""]))


def _is_split(name: str) -> bool:
    """Such as "training_set", "seg_test" or "val2017", but not "test_tube"."""
    words = [word.removesuffix("set") or word for word in _words(name)]
    return bool(SPLIT_NAMES & {*words}) and all(word in SPLIT_NAMES or _CONTAINERS.fullmatch(word) for word in words)


def _check_level(root: Path, classes: dict[str, list[Path]]) -> None:
    """A class may be called "train", and may have subfolders, so neither decides alone."""
    depth = len(root.parts) + 1
    inner = {
        name: {path.parts[depth] for path in images}
        for name, images in classes.items()
        if images and all(len(path.parts) > depth + 1 for path in images)
    }
    splits = [name for name in classes if _is_split(name)]
    nested, only_splits = inner.keys() & splits, len(splits) == len(classes)
    if (len(splits) > 1 and (only_splits or nested)) or (only_splits and nested):
        example = next((name for name in splits if "train" in name.lower()), splits[0])
        raise InputError(
            f"{str(root)!r} holds the splits {quoted(splits)} where class folders were expected. "
            f"Give one of them, such as {str(root / example)!r}, or choose with --split (split= in Python)."
        )
    first = next(iter(classes))
    if len(classes) == 1 and len(inner.get(first, ())) > 1:
        raise InputError(
            f"{str(root)!r} holds just the folder {first!r}, with the folders {quoted(sorted(inner[first]))}. If those "
            f"are the classes, give {str(root / first)!r}. If {first!r} is the class, put photos directly into it."
        )
    if all(map(_is_container, classes)):
        tables = [str(file) for file in sorted(root.glob("*.[ct]sv"))]
        raise InputError(
            f"{str(root)!r} holds {quoted(list(classes))} where class folders were expected. Name each folder after "
            f"its class, or give a table of file and label{f', such as {tables[0]!r}' if tables else ''}."
        )
    if lone := [name for name in nested if len(inner[name]) > 1]:
        warn(
            f"{str(root / lone[0])!r} is read as one class, although it holds only folders. "
            "If it is a split with class folders inside, give its path instead."
        )
    elif len(inner) == len(classes) > 1 and len(shared := set.intersection(*inner.values())) > 1:
        warn(
            f"The classes are {quoted(list(classes))}, though each holds the folders {quoted(sorted(shared))}. "
            f"If those are the classes or splits, this is the wrong level of folders; see {str(root / first)!r}."
        )
