"""What labelling tools leave beside the photos: lists of splits, and outlines in place of masks."""

import os
import re
import unicodedata
from itertools import chain, islice
from pathlib import Path

from ..data.tables import read_text
from ..errors import InputError, quoted

_TEST_SPLITS = ("test", "val", "valid", "validation")
# Enough to tell a format, without parsing hundreds of megabytes.
_BYTES_READ = 1 << 16
_FILES_READ = 20
_EXPORT_MASKS = "export masks instead: 'Segmentation mask' in CVAT, or 'Semantic Segmentation Masks' in Roboflow"
# The extension, how the content shows the format, what the file holds, and the way to masks.
_OUTLINES = [
    ("json", r'"shapes"\s*:', "LabelMe polygons", "convert them with LabelMe's labelme2voc.py, and give its output"),
    ("json", r'"(annotations|categories|file_name)"\s*:', "COCO polygons or run lengths", _EXPORT_MASKS),
    ("txt", r"\A\d+( +[\d.e-]+){6,}\s*$", "YOLO polygons", _EXPORT_MASKS),
    ("txt", r"\A\d+( +[\d.e-]+){4}\s*$", "YOLO boxes", f"outline the objects, and {_EXPORT_MASKS}"),
    ("xml", r"<annotations>", "CVAT polygons", _EXPORT_MASKS),
    ("xml", r"<bndbox>", "Pascal VOC boxes", f"outline the objects, and {_EXPORT_MASKS}"),
]


def refuse_outlines(root: Path) -> None:
    """For a folder without masks. Tools differ in how outlines overlap and round, so theirs is the right drawing."""
    for extension, pattern, kind, mend in _OUTLINES:
        files = chain.from_iterable(root.glob(f"{'*/' * depth}*.{extension}") for depth in range(3))
        for file in islice(files, _FILES_READ):
            if re.search(pattern, _start(file), re.M):
                raise InputError(
                    f"{str(file)!r} holds {kind}, which must be drawn as masks first: one PNG for each photo, in "
                    f"masks/ beside images/. To get them, {mend}."
                )


def _start(file: Path) -> str:
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        return ""
    with file.open(encoding="utf-8-sig", errors="replace") as opened:
        return opened.read(_BYTES_READ)


def usual_split(names: list[str], default_split: str) -> str | None:
    """The one to take when none is asked for. Validation photos can stand in for test photos; training ones cannot."""
    wanted = _TEST_SPLITS if default_split == "test" else (default_split,)
    return next((name for name in wanted if name in names), None)


def voc_split(root: Path, split: str | None, default_split: str) -> tuple[str, list[str]] | None:
    """A split's name and its photos' stems, where there are lists of them as in Pascal VOC."""
    files = {file.stem.lower(): file for file in sorted(root.glob("ImageSets/Segmentation/[!.]*.txt"))}
    if not files:
        return None
    if split is None:
        split = next(iter(files)) if len(files) == 1 else usual_split(list(files), default_split)
    if split is None or split.lower() not in files:
        raise InputError(
            f"{str(root)!r} lists the splits {quoted(list(files))}. Choose with --split (split= in Python)."
        )
    lines = unicodedata.normalize("NFC", read_text(files[split.lower()])).splitlines()
    return split, list(dict.fromkeys(line.strip() for line in lines if line.strip()))
