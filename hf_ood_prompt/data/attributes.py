"""A table of numbers with a row for each class and a column for each attribute, as spreadsheets save it."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError, did_you_mean, some, warn
from .tables import Row, Table, header_key, read_table

MAX_ATTRIBUTES = 4096
_CLASS_HEADERS = ("class", "class name", "label", "name", "category", "folder")
_ROW_NUMBER_HEADERS = ("", "id", "no", "index", "row")
_SUMMARY_ROWS = ("total", "totals", "grandtotal", "sum", "average", "mean")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?\s?%?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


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
                f"{self.path!r} has no row for the class {some(missing)} in its column of classes."
                f"{did_you_mean(missing[0], self.classes)} Add the row, or spell it as the folder."
            )
        if shared := [self.classes[row] for row, count in Counter(rows).items() if count > 1 and row >= 0]:
            raise InputError(
                f"Several classes match the row {some(shared)} of {self.path!r}. Give each a row of its own."
            )
        return rows

    def columns_of(self, names: Sequence[str]) -> list[int]:
        columns = _positions(names, self.attributes)
        if missing := [name for name, column in zip(names, columns, strict=True) if column < 0]:
            raise InputError(
                f"{self.path!r} lacks the column {some(missing)}, which the model was trained with. Add it."
            )
        return columns


def _positions(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """Exact matches first; else regardless of letter case, spaces and punctuation, where that leaves one match."""
    keys = Counter(map(header_key, among))
    exact = {name: index for index, name in enumerate(among)}
    loose = {key: index for index, key in enumerate(map(header_key, among)) if keys[key] == 1}
    return [exact.get(name, loose.get(header_key(name), -1)) for name in names]


def read_attributes(path: str | os.PathLike[str]) -> AttributeTable:
    table = read_table(path)
    header, class_column, columns = _layout(table)
    rows = [row for row in table.below(header) if not _is_summary(table, row, class_column)]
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
        if not (name := row.cell(class_column)):
            raise table.error(row, f"the class in column {class_column + 1} is empty. Name it.")
        if first_rows.setdefault(name, row.number) != row.number:
            raise table.error(row, f"the class {name!r} is already in row {first_rows[name]}. Keep one.")
    attributes = [header.cells[column] for column in columns]
    return AttributeTable(table.path, list(first_rows), attributes, _numbers(table, header, rows, columns))


def _layout(table: Table) -> tuple[Row, int, list[int]]:
    """The header, which is the first row of about the table's width; the column of classes; those of attributes."""
    width = Counter(len(row.cells) for row in table.rows).most_common(1)[0][0]
    header = next((row for row in table.rows if len(row.cells) > max(1, width // 2)), None)
    if header is None:
        raise InputError(f"{table.path!r} has one column. It needs a column of classes, and one for each attribute.")
    keys = [header_key(cell) for cell in header.cells]
    class_column = next((keys.index(key) for key in map(header_key, _CLASS_HEADERS) if key in keys), 0)
    columns = [
        c for c, key in enumerate(keys) if c > class_column or (c < class_column and key not in _ROW_NUMBER_HEADERS)
    ]
    names = [header.cells[column] for column in columns]
    if keys[class_column] not in ("", *map(header_key, _CLASS_HEADERS)) and all(map(_NUMBER.fullmatch, names)):
        raise table.error(header, "it holds numbers where the attributes' names were expected. Add a header row.")
    if not 2 <= len(names) <= MAX_ATTRIBUTES:
        raise table.error(
            header, f"it names {len(names):,} attributes, and from 2 to {MAX_ATTRIBUTES:,} are supported."
        )
    if "" in names:
        raise table.error(header, f"column {columns[names.index('')] + 1} has no name. Name it or remove it.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise table.error(header, f"two columns are called {repeated[0]!r}. Rename or remove one.")
    return header, class_column, columns


def _is_summary(table: Table, row: Row, class_column: int) -> bool:
    if is_summary := row is table.rows[-1] and header_key(row.cell(class_column)) in _SUMMARY_ROWS:
        warn(f"{table.path!r}, row {row.number}: left out {row.cell(class_column)!r}, which looks like no class.")
    return is_summary


def _numbers(table: Table, header: Row, rows: list[Row], columns: list[int]) -> np.ndarray:
    def error(row: Row, column: int, problem: str) -> InputError:
        return table.error(row, f"column {column + 1} ({header.cells[column]!r}) {problem}")

    values = np.empty((len(rows), len(columns)))
    commas: list[tuple[Row, int]] = []
    has_points = False
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            text = row.cell(column).replace("\N{MINUS SIGN}", "-")
            if not _NUMBER.fullmatch(text):
                raise error(row, column, f"holds {text!r}, which is no number." if text else "is empty. Fill it.")
            values[i, j] = float(text.rstrip("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
            has_points |= "." in text
            commas += [(row, column)] if "," in text else []
    if commas and (has_points or all(_THOUSANDS.fullmatch(row.cells[column]) for row, column in commas)):
        row, column = commas[0]
        problem = "Use one kind of decimal mark throughout, and no thousands separators."
        raise error(row, column, f"holds {row.cells[column]!r}, whose comma may or may not be a decimal one. {problem}")
    return values
