"""A table of file and label, or an image list, as a data set."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..errors import InputError, check_choice, quoted, warn
from ..images.archives import is_archive, unpacked
from ..images.files import IMAGE_SUFFIXES, as_folder
from ..text import from_cell
from .labels import check_one_label_each, plain_spelling
from .tables import Row, Table, header_key, read_table, read_text
from .unknown import UNKNOWN_LABEL

FILE_HEADERS = ("file", "file name", "file path", "path", "image path", "image file", "image", "image name", "photo")
LABEL_HEADERS = ("label", "labels", "class", "class name", "label name", "category")
FLAGS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0", ""), False)
_IMAGE = rf"(?i:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})"
# The suffix tells a list from a row such as `a.jpg,type 2`. Spreadsheets add the quotes and the separators at the end.
_LISTED = re.compile(rf'"?(.+{_IMAGE})"?(\s+)(-1|\d{{1,18}})(?:\.0+)?"?[,;\s]*')


def read_label_table(
    path: Path,
    *,
    split: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    labelled: bool = True,
    root: str | os.PathLike | None = None,
) -> tuple[list[Path], list[str] | None]:
    """The listed files, from `root` or the table's own folder, and the label of each unless `labelled` is false."""
    folder = path.parent if root is None else Path(os.path.expanduser(root))
    if not (os.path.isdir(folder) or is_archive(folder)):
        raise InputError(f"The root {str(folder)!r} is no folder. Give the one that the listed paths start from.")
    table = _image_list(path, [image_column or "file", label_column or "label"]) or read_table(path)
    wanted: list[tuple[str, ...]] = [(image_column,) if image_column else FILE_HEADERS]
    if labelled:
        wanted.append((label_column,) if label_column else LABEL_HEADERS)
    if labelled and not label_column and (path.name == "_classes.csv" or not table.find_header(*wanted)):
        table = _from_one_hot(table, wanted[0])
    first = table.rows[0]
    if found := table.find_header(*wanted):
        header, columns = found
        above = [row for row in table.rows if row.number < header.number]
        if lost := [cell for row in above for cell in row.cells if Path(cell).suffix.lower() in IMAGE_SUFFIXES]:
            warn(
                f"Left out the rows of {quoted(lost)}, which are above the header of {table.path!r}. "
                "Move the header to the top."
            )
        rows = _in_split(table, header, split)
        rows = table.values(_accepted(table, header, rows) if labelled else rows, columns, len(header.cells))
        if "is_ood" in header.cells:  # `predict` wrote it.
            rows = [Row(row.number, [from_cell(cell) for cell in row.cells]) for row in rows]
    elif Path(first.cells[0]).suffix.lower() in IMAGE_SUFFIXES and not (image_column or label_column or split):
        rows = table.values(table.rows, range(len(wanted)), width=2)
    else:
        widest = max(table.rows[:20], key=lambda row: len(row.cells))
        raise InputError(
            f"{table.path!r} needs a header with {' and '.join(repr(names[0]) for names in wanted)}, but row "
            f"{widest.number} has {quoted(widest.cells, 10)}. Rename the columns, or choose them with --image-column "
            "and --label-column (image_column= and label_column= in Python)."
        )

    if is_archive(folder):  # The paths may start above or inside the folder that was packed.
        folder = top if locate_file(top := unpacked(folder), rows[0].cells[0]).exists() else as_folder(folder)
    # One root serves a whole command, some of whose tables may lie with their photos.
    has_files = _has_any(folder, rows)
    if root is not None and not has_files and _has_any(path.parent, rows[:1]):
        folder = path.parent
    elif not has_files:
        # A few lost files are named, or skipped, with the other unreadable ones. All of them lost is a wrong folder.
        raise table.error(
            rows[0],
            f"there is no file {str(folder / rows[0].cells[0])!r}, nor any other that the table lists. "
            "Give paths from the table's own folder, or name the folder they start from with --root (root= in Python).",
        )
    labels: dict[Path, str] = {}
    for row in rows:
        file = locate_file(folder, row.cells[0])
        label = plain_spelling(row.cell(1))
        if labels.setdefault(file, label) != label:
            raise table.error(row, f"{row.cells[0]!r} is labelled both {labels[file]!r} and {label!r}. Keep one.")
    check_one_label_each(set(labels.values()), repr(table.path))
    _warn_of_spellings(table, set(labels.values()))
    if "-1" in labels.values():
        warn(f"In the table {table.path!r}, -1 is a class. For photos to reject, write {UNKNOWN_LABEL!r}.")
    return list(labels), list(labels.values()) if labelled else None


def _image_list(path: Path, header: list[str]) -> Table | None:
    """OpenOOD's lists, with a path, a space and a whole number on each line. None for any other file."""
    lines = [(n, line.strip()) for n, line in enumerate(read_text(path).split("\n"), 1) if line.strip(",; \t")]
    if not any((found := _LISTED.fullmatch(line)) and "\t" not in found[2] for _, line in lines[:20]):
        return None
    rows = [Row(0, header)]
    for number, line in lines:
        if line.startswith(("# ", "```")):
            continue
        if found := _LISTED.fullmatch(line):
            rows.append(Row(number, [found[1], UNKNOWN_LABEL if found[3] == "-1" else str(int(found[3]))]))
        elif rows[1:] or re.search(rf"{_IMAGE}\b", line):  # Anything else on top is a title or a header.
            raise InputError(
                f"{str(path)!r}, line {number}: expected an image's path, a space and a whole number (-1 for "
                f"unknown), but found {line!r}. Mend or remove the line."
            )
    return Table(str(path), rows, " ")


def _from_one_hot(table: Table, file_headers: tuple[str, ...]) -> Table:
    """A column of 0 and 1 for each class, as Roboflow exports it, becomes one of labels. Any other table stays."""
    if not (found := table.find_header(file_headers)):
        return table
    header, (file_column,) = found
    split = [column for column, name in enumerate(header.cells) if header_key(name) == "split"]
    columns = [column for column, name in enumerate(header.cells) if name and column not in (file_column, *split)]
    marks = [[row.cell(column).casefold() for column in columns] for row in table.below(header)]
    if len(columns) < 2 or not all(mark in FLAGS for row in marks for mark in row):
        return table
    rows, unlabelled = [Row(header.number, [file_headers[0], "label", *["split"] * len(split)])], 0
    for row, own in zip(table.below(header), marks, strict=True):
        names = [header.cells[column] for column, mark in zip(columns, own, strict=True) if FLAGS[mark]]
        if len(names) != 1:
            raise table.error(
                row, f"it marks {quoted(names) or 'no class'}, and a photo has one label. Mark one class."
            )
        if names == ["Unlabeled"]:
            unlabelled += 1
        else:
            rows.append(Row(row.number, [row.cell(file_column), *names, *map(row.cell, split)]))
    if unlabelled:
        warn(f"Left out {unlabelled:,} rows of {table.path!r} that are marked 'Unlabeled'.")
    return replace(table, rows=rows)


def _in_split(table: Table, header: Row, split: str | None) -> list[Row]:
    rows, keys = table.below(header), [header_key(cell) for cell in header.cells]
    if "split" not in keys:
        if split is not None:
            raise InputError(f"{table.path!r} has no 'split' column to pick {split!r} from. Leave out the split.")
        return rows
    splits = [row.cells[0].lower() for row in table.values(rows, [keys.index("split")], len(keys))]
    names = sorted(set(splits))
    if split is None:
        if len(names) > 1:
            raise InputError(
                f"{table.path!r} holds the splits {quoted(names)}. Choose with --split (split= in Python)."
            )
        return rows
    check_choice("split", split.lower(), names)
    return [row for row, name in zip(rows, splits, strict=True) if name == split.lower()]


def _accepted(table: Table, header: Row, rows: list[Row]) -> list[Row]:
    """What `predict` writes has a label on every row, also where it rejected the image or could not read it."""
    if not (found := table.find_header(("is_ood",))) or found[0] != header:
        return rows
    column, accepted = found[1][0], []
    for row in rows:
        if (mark := row.cell(column).casefold()) not in FLAGS:
            raise table.error(row, f"is_ood is {row.cell(column)!r}. Write true or false.")
        if not FLAGS[mark] and len(row.cells) > 1 and row.cell(1) + row.cell(2):
            accepted.append(row)
    warn_of_rejected_rows(len(rows) - len(accepted))
    return accepted


def warn_of_rejected_rows(count: int) -> None:
    if count:
        warn(
            f"Left out {count:,} rows that the column `is_ood` marks as rejected. "
            f"To teach the model to reject those photos, remove that column and label them {UNKNOWN_LABEL!r}."
        )


def locate_file(folder: Path, name: str) -> Path:
    """The file, also where the table was made on Windows (backslashes) or macOS (decomposed accents)."""
    return folder / next((each for each in _spellings(name) if os.path.exists(os.path.join(folder, each))), name)


def _spellings(name: str) -> Iterable[str]:
    slashed = name.replace("\\", "/")
    return dict.fromkeys((name, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)))


def _has_any(folder: Path, rows: list[Row]) -> bool:
    """Each subfolder is listed once, which is far quicker than asking for a million files."""
    listing = cache(lambda subfolder: _listing(folder / subfolder))
    for row in rows:
        for name in _spellings(row.cells[0]):
            start = name.rfind("/") + 1
            names = listing(name[:start])
            may_exist = names is None or _folded(name[start:]) in names
            if may_exist and os.path.isfile(folder / name):
                return True
    return False


def _listing(folder: Path) -> set[str] | None:
    """None if it cannot be listed, though its files may be readable."""
    try:
        return set(map(_folded, os.listdir(folder)))
    except PermissionError:
        return None
    except OSError:
        return set()


def _folded(name: str) -> str:
    """Some file systems ignore letter case and how accents are composed."""
    return unicodedata.normalize("NFC", name).casefold()


def _warn_of_spellings(table: Table, labels: set[str]) -> None:
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[label.casefold()].append(label)
    if alike := [label for same in spellings.values() if len(same) > 1 for label in same]:
        warn(f"In {table.path!r}, {quoted(alike)} differ only in letter case, and count as separate classes.")
