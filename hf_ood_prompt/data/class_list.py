"""The file that says which class each value of a mask stands for."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..errors import InputError, did_you_mean, some
from .tables import Row, Table, header_key, parse_table, quote_phrases, read_text

IGNORED = 255
_ID_HEADERS = ("id", "index", "value", "pixel value", "class id", "label id", "number")
_NAME_HEADERS = ("name", "names", "class name", "class names", "class", "classes", "label", "labels")


def read_class_list(path: str | os.PathLike) -> list[str]:
    """Names by mask value, from one name a line, counted from 0, or from a table of id and name."""
    text = re.sub(r"(?m)^ *(\d+) *[:=,;] +(?=\S)", "\\1\t", read_text(path))
    if re.search(r"(?m)^ *0 +\S", text):
        text = re.sub(r"(?m)^ *(\d+) +(?=\S)", "\\1\t", text)
    table = parse_table(os.fspath(path), re.sub(r"(?m)^ *#.*$", "#", quote_phrases(text)))
    comments = {row.number for row in table.rows if row.cells[0].startswith("#")}
    table = replace(table, rows=[row for row in table.rows if row.number not in comments])
    if found := table.find_header(_ID_HEADERS, _NAME_HEADERS):
        header, columns = found
        names = _by_id(table, table.values(table.below(header), columns, len(header.cells)))
    elif table.rows and len(table.rows[0].cells) == 2 and table.rows[0].cells[0].isdecimal():
        names = _by_id(table, table.values(table.rows, [0, 1], width=2))
    else:
        names = _by_line(table, comments)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{table.path!r} lists {some(repeated)} more than once. Give each value a name of its own.")
    return names


def _by_line(table: Table, comments: set[int]) -> list[str]:
    has_header = table.rows and header_key(table.rows[0].cells[0]) in map(header_key, _NAME_HEADERS)
    rows = table.values(table.rows[1:] if has_header else table.rows, [0], width=1)
    previous = table.rows[0].number if has_header else 0
    for row in rows:
        if set(range(previous + 1, row.number)) - comments:
            raise table.error(
                row,
                f"there is an empty line above {row.cells[0]!r}, so its mask value is unclear. Keep one class a line "
                "from the first line on, with no title, or write each line as id,name.",
            )
        previous = row.number
    return [" ".join(row.cells[0].split()) for row in rows]


def _by_id(table: Table, rows: list[Row]) -> list[str]:
    names: dict[int, str] = {}
    for row in rows:
        if not re.fullmatch(r"\d{1,3}", row.cells[0]) or int(row.cells[0]) in names:
            raise table.error(row, f"the id {row.cells[0]!r} is repeated, or is no whole number from 0 to {IGNORED}.")
        names[int(row.cells[0])] = " ".join(row.cells[1].split())
    names.pop(IGNORED, None)
    if missing := set(range(len(names))) - names.keys():
        raise InputError(f"{table.path!r} has no class with the id {min(missing)}. Ids run from 0, without gaps.")
    return [names[value] for value in range(len(names))]


def match_classes(wanted: Sequence[str], class_names: Sequence[str], what: str) -> list[str]:
    """The classes that `wanted` names, as `class_names` spells them. Case, spaces and punctuation may differ."""
    found = []
    for name in wanted:
        alike = [own for own in class_names if header_key(own) == header_key(str(name))]
        if name not in class_names and len(alike) != 1:
            raise InputError(
                f"{what} {name!r} is not among the classes ({some(class_names, 12)})."
                f"{did_you_mean(str(name), class_names)}"
            )
        found.append(name if name in class_names else alike[0])
    return list(dict.fromkeys(found))
