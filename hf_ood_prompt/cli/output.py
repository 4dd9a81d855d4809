"""Printing. File and class names stay text: no terminal escapes, and no spreadsheet formulas."""

import csv
import json
import sys
from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any

from ..text import as_cell, printable
from ..writing import write_whole


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


def _joined(values: list[Any]) -> str:
    """Names, or ranked classes."""
    return "; ".join(each if isinstance(each, str) else f"{each['label']} {each['confidence']:.3f}" for each in values)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return _cell(_joined(value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:.3f}" if isinstance(value, float) else printable(str(value))


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list):
        return _csv_cell(_joined(value))
    if isinstance(value, bool | dict):
        return json.dumps(value)
    if isinstance(value, str):
        return as_cell(value)
    return value


def stream_rows(rows: Iterable[Mapping[str, Any]], widths: Mapping[str, int], form: Format) -> int:
    """Print rows as they come, and count those with an "error". `widths` has the columns, "path" last."""
    writer = csv.DictWriter(sys.stdout, ["path", *list(widths)[:-1], "error"], lineterminator="\n")

    def table_line(row: Mapping[str, Any]) -> str:
        cells = [_cell(row.get(column)).ljust(max(width, len(column))) for column, width in widths.items()]
        line = "  ".join([*cells, f"error: {_cell(row['error'])}" if "error" in row else ""]).rstrip()
        return "\n    ".join([line, *row.get("reasons", [])])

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


def show_evaluation(evaluation: Any, json_file: Path | None, report: Path | None, **report_options: Any) -> None:
    print(evaluation)
    if json_file:
        write_whole(json_file, json.dumps(evaluation.summary(), indent=2) + "\n")
    if report:
        evaluation.save_report(report, **report_options)
