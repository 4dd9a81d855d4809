"""The file that says which class each value of a mask stands for."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..data.lists import (
    LIST_HEADERS,
    is_header,
    is_title,
    may_be_class_or_title,
    parse_list,
    read_structured,
)
from ..data.tables import Row, Table, header_key, parse_table, read_text
from ..defaults import IGNORED
from ..errors import InputError, did_you_mean, quoted

_ID_HEADERS = ("id", "index", "value", "pixel value", "class id", "label id", "number")
_NAME_HEADERS = ("name", "names", "class name", "class names", "class", "classes", "label", "labels")
_JOINED_HEADERS = {header_key(first + second) for first in _ID_HEADERS for second in _NAME_HEADERS}
# Under these names, 255 keeps its usual meaning.
_NO_CLASS = re.compile(
    r"\b(void|ignored?|unlabell?ed|unannotated|undefined|unknown|none|no ?data|don.?t ?care|border|boundary)\b", re.I
)
_MAX_VALUE = 65535
# Left over from code, a Markdown table, an underlined title, or a title on the classes' line.
_MARKUP = re.compile(r"""^\||= *[\[(]|^[-=]{3,}$|^(classes|labels|names|categories): """, re.I)


def read_class_list(path: str | os.PathLike) -> list[str]:
    """In order of mask value: from one name a line, counted from 0, from pairs of id and name, JSON, YAML or CVAT."""
    path = os.fspath(path)
    names = list(_without_ignored(_names_by_value(path)).values())
    if marked := next(filter(_MARKUP.search, names), None):
        raise InputError(f"In {path!r}, {marked!r} is no name of a class. Keep one bare name a line.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path!r} lists {quoted(repeated)} more than once. Give each value a name of its own.")
    return names


def read_class_values(path: str | os.PathLike) -> list[int] | None:
    """Each class's value in masks, where the file says more than that they count from 0."""
    names = _names_by_value(os.fspath(path))
    return None if list(names) == list(range(len(names))) else list(_without_ignored(names))


def _names_by_value(path: str) -> dict[int, str]:
    text = read_text(path)
    if coloured := _colour_map(text):
        return {value: name for value, (name, _) in enumerate(coloured)}
    content = read_structured(path, text)
    return _from_lines(path, text) if content is None else _from_structured(path, content)


def _without_ignored(names: dict[int, str]) -> dict[int, str]:
    # The only thing to segment is a class, whatever its name.
    if len(names) > 2 and _NO_CLASS.search(names.get(IGNORED, "").replace("_", " ")):
        return {value: name for value, name in names.items() if value != IGNORED}
    return names


def read_class_colours(path: str | os.PathLike) -> list[str] | None:
    """Each class's colour in masks, as "r,g,b", where the file is a labelmap.txt as CVAT exports it."""
    return [colour.replace(" ", "") for _, colour in _colour_map(read_text(path))] or None


def _colour_map(text: str) -> list[tuple[str, str]]:
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    found = [re.fullmatch(r"(.+?) *: *(\d+, *\d+, *\d+)(:.*)?", line) for line in lines]
    return [(each[1], each[2]) for each in found if each] if all(found) else []


def _from_structured(path: str, content: Any) -> dict[int, str]:
    try:
        pairs = list(enumerate(content) if isinstance(content, list) else content.items())
        pairs = pairs if all(str(first).isdecimal() for first, _ in pairs) else [(b, a) for a, b in pairs]
        rows = [Row(number, [str(value), name.strip()]) for number, (value, name) in enumerate(pairs, 1)]
    except AttributeError as error:
        raise InputError(f"{path!r} is no JSON list of names, nor a map between ids and names ({error}).") from error
    return _by_id(Table(path, rows, ","), rows)


def _from_lines(path: str, text: str) -> dict[int, str]:
    # labelme begins its lists with __ignore__, which has no value.
    text = re.sub(r"(?m)^ *#.*$|\A__ignore__\W*?$", "#", text)
    table = parse_table(path, text)
    if found := table.find_header(_ID_HEADERS, _NAME_HEADERS):
        header, columns = found
        rows = [row for row in table.below(header) if row.cells[0] != "#"]
        return _by_id(table, table.values(rows, columns, len(header.cells)))
    table = parse_list(path, text)
    comments = {row.number for row in table.rows if row.cells[0].startswith("#")}
    table = replace(table, rows=[row for row in table.rows if row.number not in comments])
    pairs = [_id_and_name(row) for row in table.rows]
    if pairs[1:] and not pairs[0] and all(pairs[1:]):
        first = table.rows[0]
        if is_title(first) or header_key("".join(first.cells)) in _JOINED_HEADERS:
            pairs = pairs[1:]
        elif any(pair and pair.cells[0] == "0" for pair in pairs):
            raise _title_or_class(table, first)
    if pairs and all(pairs):
        return _by_id(table, [pair for pair in pairs if pair])
    return dict(enumerate(_by_line(table, comments)))


def _id_and_name(row: Row) -> Row | None:
    """From "0,sky", "0 sky", "0: sky" or "sky = 0"."""
    line = "\t".join(row.cells)
    id_first = re.fullmatch(r"(?P<id>\d+)(\.0*|\))? *[:=,;\t ] *(?P<name>[^\t]+)", line)
    found = id_first or re.fullmatch(r"(?P<name>[^\t]+?) *[:=,;\t] *(?P<id>\d+)", line)
    return Row(row.number, [found["id"], found["name"]]) if found else None


def _by_line(table: Table, comments: set[int]) -> list[str]:
    has_header = len(table.rows) > 1 and _has_header(table, table.rows[0])
    if len(table.rows) == 1 + has_header and len(names := re.split(r" *[,;\t] *", "\t".join(table.rows[-1].cells))) > 1:
        return list(filter(None, names))
    if wide := [row for row in table.rows if len(row.cells) > 1]:
        raise table.error(
            wide[0], f"cannot tell id from name in {quoted(wide[0].cells)}. Add a header such as id,name."
        )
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


def _has_header(table: Table, first: Row) -> bool:
    """A wrong guess would shift every id."""
    text = first.cells[0]
    if text.endswith(":"):
        return True
    stands_out = " " in text and text[0].isupper() and all(row.cells[0].islower() for row in table.rows[1:])
    is_known = is_header(first, [*LIST_HEADERS, "legend"])
    if may_be_class_or_title(first) or (stands_out and not is_known):
        raise _title_or_class(table, first)
    return is_known


def _title_or_class(table: Table, first: Row) -> InputError:
    return table.error(
        first, f"{first.cells[0]!r} may be a title, or the class 0. Remove it, or write lines of id,name."
    )


def _by_id(table: Table, rows: list[Row]) -> dict[int, str]:
    names: dict[int, str] = {}
    for row in rows:
        value = re.fullmatch(r"(\d{1,5})(\.0*)?", row.cells[0])
        if not value or int(value[1]) in names or int(value[1]) > _MAX_VALUE:
            raise table.error(
                row, f"the id {row.cells[0]!r} is repeated, or is no whole number from 0 to {_MAX_VALUE}."
            )
        names[int(value[1])] = " ".join(row.cells[1].split())
    # From 1, the numbers may be those of the lines, and not of the masks.
    if names and 0 not in names:
        raise InputError(f"{table.path!r} has no class with the id 0. Add a line for it, such as 0,background.")
    return dict(sorted(names.items()))


def match_classes(wanted: Sequence[str], class_names: Sequence[str], what: str, mend: str = "") -> list[str]:
    """The classes that `wanted` names, as `class_names` spells them. Case, spaces and punctuation may differ."""
    found = []
    for name in wanted:
        alike = [own for own in class_names if header_key(own) == header_key(str(name))]
        if name not in class_names and len(alike) != 1:
            raise InputError(
                f"{what} {name!r} is not among the classes ({quoted(class_names, 12)})."
                f"{did_you_mean(str(name), class_names)}{mend}"
            )
        found.append(name if name in class_names else alike[0])
    return list(dict.fromkeys(found))
