"""The sheet of questions that `review` writes and its owner fills in."""

import csv
import os
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from ..data.label_table import FILE_HEADERS, locate_file
from ..data.tables import read_table
from ..data.unknown import means_unknown, sounds_unknown
from ..errors import InputError, quoted, warn
from ..text import as_cell
from ..writing import replacing_file

ANSWER_HEADERS = ("answer", "answers")
COLUMNS = ("path", "guess", "answer")
# What people type to agree, to disagree or to pass. As a new class, any of these would be a silent mistake.
NO_CLASS = re.compile(
    r"y|yes|n|no|ok|okay|x|true|false|correct|right|wrong|same|skip|known|maybe|not .*|#\S+|\W+", re.I
)


def check_new_sheet(file: Path, overwrite: bool) -> None:
    if file.exists() and not overwrite:
        raise InputError(f"{str(file)!r} exists, and may hold answers. Choose another file, or pass --overwrite.")


def write_answers(file: str | os.PathLike[str], rows: Sequence[tuple[str | None, str]], overwrite: bool) -> None:
    """Paths are absolute, so that the sheet can be moved."""
    file = Path(file)
    check_new_sheet(file, overwrite)
    if not all(path for path, _ in rows):
        raise InputError("A sheet lists files, and these images are in memory. Give their answers to `update` itself.")
    with (
        replacing_file(file) as scratch,
        scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream,
    ):
        csv.writer(stream).writerows(
            [COLUMNS, *([os.path.abspath(str(path)), as_cell(guess), ""] for path, guess in rows)]
        )


def is_sheet(data: object) -> bool:
    """As against other DATA."""
    is_table = isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in (".csv", ".tsv", ".txt")
    return is_table and os.path.isfile(data) and bool(read_table(data).find_header(FILE_HEADERS, ANSWER_HEADERS))  # type: ignore[arg-type]


def read_answers(
    file: str | os.PathLike[str], class_names: Sequence[str], whole: bool = False
) -> list[tuple[Path, str | None]]:
    """Each answered row's photo, and its class as typed, or None for "unknown". A `whole` sheet is a sample."""
    table = read_table(file)
    if not (found := table.find_header(FILE_HEADERS, ANSWER_HEADERS)):
        raise InputError(f"{table.path!r} needs the columns 'path' and 'answer', as `review` writes them.")
    header, columns = found
    answered = [row for row in table.below(header) if row.cell(columns[1]) or len(row.cells) > len(header.cells)]
    if not answered:
        raise InputError(f"{table.path!r} has no answers yet. Type a class or 'unknown' into the column 'answer'.")
    if whole and (empty := len(table.below(header)) - len(answered)):
        warn(f"{empty} rows of {table.path!r} have no answer. If they are the hard ones, the rest are no fair sample.")
    known, answers = {name.casefold() for name in class_names}, []
    for row in table.values(answered, columns, len(header.cells)):
        answer = re.sub(r"^'(?=[=+\-@])", "", " ".join(row.cells[1].split()))
        is_unknown = means_unknown(answer)
        if is_unknown and answer.casefold() in known:
            raise table.error(row, f"{answer!r} is also a class. Give such photos with --add or --unknown instead.")
        if (sounds_unknown(answer) or NO_CLASS.fullmatch(answer)) and answer.casefold() not in known:
            raise table.error(
                row,
                f"{answer!r} is no answer. Type a class, such as {quoted(class_names, 1)}, or 'unknown', or nothing.",
            )
        answers.append(
            (
                locate_file(Path(file).parent, row.cells[0]),
                None if is_unknown else _as_before_saving(answer, class_names),
            )
        )
    return answers


def _as_before_saving(answer: str, class_names: Sequence[str]) -> str:
    """A spreadsheet turns the class 007 into 7."""
    number = re.compile(r"[0-9]+(\.[0-9]+)?").fullmatch
    same = [name for name in class_names if number(answer) and number(name) and Decimal(name) == Decimal(answer)]
    return same[0] if len(same) == 1 else answer
