"""The classes in a folder of class folders."""

from pathlib import Path

from ..errors import InputError, some, warn
from ..images.files import images_by_folder

SPLIT_NAMES = frozenset({"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"})


def scan_class_folders(root: Path) -> tuple[list[Path], list[str] | None]:
    """The images under `root` and the class of each: the name of its top folder, or None for a flat folder."""
    loose, classes = images_by_folder(root)
    if not any(classes.values()):
        return loose, None
    _refuse_splits(root, classes)
    if empty := [name for name, images in classes.items() if not images]:
        raise InputError(
            f"Empty class in {str(root)!r}: no images in {some(empty)}. Add photos there, or remove the folder."
        )
    if loose:
        warn(
            f"Left out {len(loose):,} image(s) lying beside the class folders of {str(root)!r}: "
            f"{some([path.name for path in loose])}. Move each into the folder of its class."
        )
    paths = [path for images in classes.values() for path in images]
    return paths, [name for name, images in classes.items() for _ in images]


def _refuse_splits(root: Path, classes: dict[str, list[Path]]) -> None:
    """A class may be called "train" or "test", so the names alone decide only when there are no others."""
    splits = [name for name in classes if name.lower() in SPLIT_NAMES]
    nested = [name for name in splits if classes[name] and all(path.parent != root / name for path in classes[name])]
    only_splits = len(splits) == len(classes)
    if (len(splits) > 1 and (only_splits or nested)) or (only_splits and nested):
        example = next((name for name in splits if name.lower().startswith("train")), splits[0])
        raise InputError(
            f"{str(root)!r} holds the splits {some(splits)} where class folders were expected. "
            f"Give one of them, such as {str(root / example)!r}, or choose with --split (split= in Python)."
        )
