"""Printing. File and class names stay text: no terminal escapes, and no spreadsheet formulas."""

import csv
import json
import os
import sys
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

from ..text import printable


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


def say(message: str) -> None:
    """To standard error, from the first process alone."""
    if os.environ.get("RANK", "0") == "0":
        print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:.3f}" if isinstance(value, float) else printable(str(value))


def _csv_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, str):
        return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(value)
    return value


def stream_rows(rows: Iterable[Mapping[str, Any]], widths: Mapping[str, int], form: Format) -> int:
    """Print rows as they come, and count those with an "error". `widths` has the columns, "path" last."""
    writer = csv.DictWriter(sys.stdout, ["path", *list(widths)[:-1], "error"], lineterminator="\n")

    def table_line(row: Mapping[str, Any]) -> str:
        cells = [_cell(row.get(column)).ljust(max(width, len(column))) for column, width in widths.items()]
        return "  ".join([*cells, f"error: {_cell(row['error'])}" if "error" in row else ""]).rstrip()

    errors = 0
    for index, row in enumerate(rows):
        errors += "error" in row
        if form is Format.jsonl:
            print(json.dumps(row))
        elif form is Format.csv:
            if index == 0:
                writer.writeheader()
            writer.writerow({column: _csv_cell(value) for column, value in row.items()})
        else:
            if index == 0:
                print(table_line({column: column for column in widths}))
            print(table_line(row))
        sys.stdout.flush()
    return errors
