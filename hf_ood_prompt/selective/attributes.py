"""A table of numbers with a row for each class and a column for each attribute, as spreadsheets save it."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from ..data.tables import Row, Table, header_key, read_table
from ..errors import InputError, did_you_mean, quoted, warn

MAX_ATTRIBUTES = 4096
_HEADER_WITHIN = 20
_CLASS_HEADERS = dict.fromkeys(("class", "classname", "label", "name", "category", "folder"))
_COUNTER_HEADERS = ("", "no", "nr", "number", "index", "row")
_REMARKS = re.compile(r"(remark|note|comment|description|source)s?")
_CHECKBOXES = {"TRUE": "1", "FALSE": "0", "YES": "1", "NO": "0"}
_SUMMARY_ROWS = ("total", "totals", "grandtotal", "sum", "average", "mean")
_NUMBER = re.compile(r"[+\u2212-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?\s?%?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass
class AttributeTable:
    path: str
    classes: list[str]
    attributes: list[str]
    values: np.ndarray  # [classes, attributes]

    def rows_of(self, names: Sequence[str], must_exist: bool = True) -> list[int]:
        """The row of each class; -1 for an absent one, where that is allowed."""
        rows = _positions(names, self.classes)
        if must_exist and (missing := [name for name, row in zip(names, rows, strict=True) if row < 0]):
            raise InputError(
                f"{self.path!r} has no row for the class {quoted(missing)} in its column of classes."
                f"{did_you_mean(missing[0], self.classes)} Add the row, or spell it as the folder."
            )
        if shared := [self.classes[row] for row, count in Counter(rows).items() if count > 1 and row >= 0]:
            raise InputError(
                f"Several classes match the row {quoted(shared)} of {self.path!r}. Give each a row of its own."
            )
        return rows

    def columns_of(self, names: Sequence[str]) -> list[int]:
        columns = _positions(names, self.attributes)
        if missing := [name for name, column in zip(names, columns, strict=True) if column < 0]:
            raise InputError(
                f"{self.path!r} lacks the column {quoted(missing)}, which the model was trained with. Add it."
            )
        return columns


def _positions(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """Exact matches first; else regardless of letter case, spaces and punctuation, where that leaves one match."""
    keys = Counter(map(header_key, among))
    exact = {name: index for index, name in enumerate(among)}
    loose = {key: index for index, key in enumerate(map(header_key, among)) if keys[key] == 1}
    return [exact.get(name, loose.get(header_key(name), -1)) for name in names]


def read_attributes(path: str | os.PathLike[str], known: Sequence[str] = ()) -> AttributeTable:
    """The `known` columns are attributes, whatever they look like."""
    table = read_table(path)
    header = _find_header(table)
    (class_column, columns), rows = _layout(table, header, known), table.below(header)
    while rows and header_key(rows[-1].cell(class_column)) in _SUMMARY_ROWS:
        row = rows.pop()
        warn(f"{table.path!r}, row {row.number}: left out {row.cell(class_column)!r}, which looks like no class.")
    if not rows:
        raise InputError(f"{table.path!r} has no rows of data.")
    first_rows: dict[str, int] = {}
    for row in rows:
        if len(row.cells) > len(header.cells):
            raise table.error(
                row,
                f"it has {len(row.cells)} cells, and the header {len(header.cells)}. Name every column, and quote "
                "numbers with a decimal comma or separate the columns by semicolons.",
            )
        if not (name := " ".join(row.cell(class_column).split())):
            raise table.error(row, f"the class in column {class_column + 1} is empty. Name it.")
        if first_rows.setdefault(name, row.number) != row.number:
            raise table.error(row, f"the class {name!r} is already in row {first_rows[name]}. Keep one.")
    attributes = [" ".join(header.cells[column].split()) for column in columns]
    return AttributeTable(table.path, list(first_rows), attributes, _numbers(table, header, rows, columns))


def _is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) or text.upper() in _CHECKBOXES


def _find_header(table: Table) -> Row:
    """The last row above the numbers, so that titles and group headings are passed over."""

    def holds_numbers(row: Row) -> bool:
        return sum(map(_is_number, row.cells)) >= min(2, len(row.cells) / 2)

    top = table.rows[:_HEADER_WITHIN]
    named = (row for row in top if len(row.cells) > 2 and _CLASS_HEADERS.keys() & map(header_key, row.cells))
    above = (
        row for row, below in pairwise(top) if len(row.cells) > 2 and not holds_numbers(row) and holds_numbers(below)
    )
    if header := next(chain(named, above), None):
        return header
    raise InputError(f"{table.path!r} needs a header row above the numbers: the class, then two or more attributes.")


def _layout(table: Table, header: Row, known: Sequence[str]) -> tuple[int, list[int]]:
    """The column of classes, and those of attributes."""
    keys, rows = [header_key(cell) for cell in header.cells], table.below(header)
    named = [keys.index(key) for key in _CLASS_HEADERS if key in keys]
    textual = [c for c in range(len(keys)) if 2 * sum(not _is_number(row.cell(c) or "0") for row in rows) > len(rows)]
    unnamed = (column for column in textual if not _REMARKS.fullmatch(keys[column]))
    class_column = next(chain((column for column in named if column in textual), unnamed, named, [0]))

    def is_attribute(column: int) -> bool:
        key, cells = keys[column], [row.cell(column) for row in rows if row.cell(column)]
        if key in map(header_key, known):
            return True
        if key in ("id", "classid") or (not key and column < class_column):
            return False
        if key and (_REMARKS.fullmatch(key) or cells) and not any(map(_is_number, cells)):
            reason = "it holds text"
        elif _REMARKS.fullmatch(key) and not all(map(_is_number, cells)):
            reason = "it holds remarks"
        elif key and (key in _COUNTER_HEADERS or column in named) and _counts_rows(cells, column < class_column):
            reason = "it numbers the rows"
        else:
            return True
        warn(f"In {table.path!r}, the column {header.cells[column]!r} is no attribute: {reason}.")
        return False

    columns = [column for column in range(len(keys)) if column != class_column and is_attribute(column)]
    names = [header.cells[column] for column in columns]
    if not 2 <= len(names) <= MAX_ATTRIBUTES:
        raise table.error(header, f"it names {len(names):,} attributes; from 2 to {MAX_ATTRIBUTES:,} are supported.")
    if "" in names:
        raise table.error(header, f"column {columns[names.index('')] + 1} has no name. Name it or remove it.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise table.error(header, f"two columns are called {repeated[0]!r}. Rename or remove one.")
    return class_column, columns


def _counts_rows(cells: list[str], may_skip: bool) -> bool:
    numbers = {int(cell) for cell in cells if cell.isdecimal()}
    return len(numbers) == len(cells) > 0 and (may_skip or max(numbers) - min(numbers) < len(numbers))


def _numbers(table: Table, header: Row, rows: list[Row], columns: list[int]) -> np.ndarray:
    def error(row: Row, column: int, problem: str) -> InputError:
        return table.error(row, f"column {column + 1} ({header.cells[column]!r}) {problem}")

    values = np.empty((len(rows), len(columns)))
    marked: dict[str, list[tuple[Row, int]]] = {",": [], ".": []}
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            text = row.cell(column)
            if not _is_number(text):
                problem = f"holds {text!r}, which is no number. Mend it, or remove the column."
                raise error(row, column, problem if text else "is empty. Fill it.")
            if text.endswith("%") != rows[0].cell(column).endswith("%"):
                raise error(row, column, f"holds {text!r} under {rows[0].cell(column)!r}. Use % in all of it or none.")
            plain = _CHECKBOXES.get(text.upper(), text.replace("\N{MINUS SIGN}", "-").replace(",", "."))
            values[i, j] = float(plain.rstrip("%")) / (100 if text.endswith("%") else 1)
            for mark in marked.keys() & text:
                marked[mark].append((row, column))
    # Where semicolons separate the columns, a point is as likely to group thousands as a comma is elsewhere.
    for mark in ",." if table.separator == ";" else ",":
        cells = marked[mark]
        if cells and (all(marked.values()) or all(_THOUSANDS.fullmatch(row.cells[column]) for row, column in cells)):
            row, column = cells[0]
            mend = "Use one kind of decimal mark throughout, and no thousands separators."
            raise error(
                row, column, f"holds {row.cells[column]!r}, whose {mark!r} may or may not be a decimal mark. {mend}"
            )
    return values
