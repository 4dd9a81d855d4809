"""The one way in for tables, as people type them and spreadsheets save them."""

import codecs
import csv
import io
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, quoted

# Where two separators fit equally well, the one that is rarer inside names wins.
_SEPARATORS = "\t;,"
_HEADER_WITHIN = 20


class Row(NamedTuple):
    number: int  # As a spreadsheet shows it, counting empty rows.
    cells: list[str]  # Stripped, and without the empty ones at the end.

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    """The rows of a file that hold anything, the title and header included."""

    path: str
    rows: list[Row]
    separator: str

    def error(self, row: Row, problem: str) -> InputError:
        return InputError(f"{self.path!r}, row {row.number}: {problem}")

    def find_header(self, *wanted: Sequence[str]) -> tuple[Row, list[int]] | None:
        """The first row with a column for each list of accepted names, and those columns."""
        for row in self.rows[:_HEADER_WITHIN]:
            keys = [header_key(cell) for cell in row.cells]
            columns: list[int] = []
            for names in wanted:
                found = [i for name in map(header_key, names) for i, key in enumerate(keys) if key == name]
                columns += [column for column in found if column not in columns][:1]
            if len(columns) == len(wanted):
                if repeated := [row.cells[column] for column in columns if keys.count(keys[column]) > 1]:
                    raise self.error(row, f"two columns are called {repeated[0]!r}. Rename or remove one.")
                return row, columns
        return None

    def below(self, header: Row) -> list[Row]:
        """The rows under a header, less the repeats of it that joining files leaves."""
        return [row for row in self.rows if row.number > header.number and row.cells != header.cells]

    def values(self, rows: list[Row], columns: Sequence[int], width: int) -> list[Row]:
        """The rows cut down to the given columns, which must be filled."""
        for row in rows:
            if len(row.cells) > width:
                expected = "1 column" if width == 1 else f"{width} columns"
                raise self.error(
                    row, f"expected {expected}, found {quoted(row.cells)}. Quote a value that holds the separator."
                )
            for column in columns:
                if not row.cell(column):
                    raise self.error(
                        row, f"column {column + 1} is empty in {quoted(row.cells)}. Fill it in, or remove the row."
                    )
                if "\n" in row.cell(column):
                    raise self.error(row, f"column {column + 1} holds a line break. Remove it, or a stray quote.")
        if not rows:
            raise InputError(f"{self.path!r} has no rows of data.")
        return [Row(row.number, [row.cells[column] for column in columns]) for row in rows]


def header_key(name: str) -> str:
    """A column name without the letter case, spaces and punctuation in which headers differ."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", name)).casefold()


def read_table(path: str | os.PathLike) -> Table:
    """Read a file separated by commas, semicolons or tabs."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a CSV file, not {type(path).__name__}.")
    name, text = os.fspath(path), read_text(path)
    return _from_json_lines(name, text) if name.lower().endswith(".jsonl") else parse_table(name, text)


def _from_json_lines(path: str, text: str) -> Table:
    try:
        records = {number: dict(json.loads(line)) for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path!r} does not hold one JSON object a line: {error}.") from error
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    rows = [
        Row(n, ["" if (v := record.get(name)) is None else str(v) for name in names]) for n, record in records.items()
    ]
    return Table(path, [Row(0, names or [""]), *rows], ",")


def names_a_table(name: object) -> bool:
    suffixes = (".csv", ".tsv", ".txt", ".jsonl", ".parquet")
    return isinstance(name, str | os.PathLike) and os.fsdecode(name).lower().endswith(suffixes)


def read_text(path: str | os.PathLike) -> str:
    name = os.fspath(path)
    if name.lower().endswith((".xlsx", ".xlsm", ".xls", ".ods", ".numbers")):
        raise InputError(
            f"{name!r} is a workbook, and those are not read. Save the sheet that you need as 'CSV UTF-8'."
        )
    try:
        content = Path(path).read_bytes()
        # Windows PowerShell's `>` writes UTF-16.
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return io.TextIOWrapper(io.BytesIO(content), "utf-16" if is_utf16 else "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{name!r} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in a spreadsheet).") from error
    except OSError as error:
        raise InputError(f"Cannot read {name!r}: {error.strerror}.") from error


def parse_table(path: str, text: str) -> Table:
    if "\0" in text:
        raise InputError(f"{path!r} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in a spreadsheet).")
    text = re.sub(r"(?m)\Asep=[,;\t]$|^```\w*$", "", text)  # A hint for Excel and a pasted code fence are no rows.
    separator = max(_SEPARATORS, key=lambda separator: _fit(text[:50_000], separator))
    rows: list[Row] = []
    try:
        for number, cells in enumerate(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1):
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(number, cells))
        # A quote that is never closed swallows the rest of the file into one cell.
        if rows and "\n" in rows[-1].cells[-1] and text.count('"') % 2:
            raise InputError(f"{path!r}, row {rows[-1].number}: a quote is never closed. Close or remove it.")
    except csv.Error as error:
        raise InputError(f"{path!r}, after row {rows[-1].number if rows else 0}: {error}. Check its quotes.") from error
    if not rows:
        raise InputError(f"{path!r} is empty.")
    margin = min(next(column for column, cell in enumerate(row.cells) if cell) for row in rows)
    return Table(path, [Row(row.number, row.cells[margin:]) for row in rows] if margin else rows, separator)


def _fit(text: str, separator: str) -> tuple[int, bool]:
    """How many rows this separator cuts into the same number of columns; failing that, whether it is the comma."""
    widths = Counter(map(len, csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)))
    count = max((count for width, count in widths.items() if width > 1), default=0)
    return count, count == 0 and separator == ","
