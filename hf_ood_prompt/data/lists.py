"""Lists of words and of names, as people type them, spreadsheets save them, and YAML and JSON hold them."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import yaml

from ..errors import InputError, quoted, warn
from .tables import Row, Table, header_key, parse_table, read_text
from .unknown import means_unknown

LIST_HEADERS: tuple[str, ...] = ("word", "words", "negative", "negatives", "negative words", "names", "classes")
LIST_HEADERS += ("labels", "categories", "class name", "class names", "id2label")
# As likely to be an entry as a header.
AMBIGUOUS_HEADERS = ("name", "class", "label", "category")
_FOLDER_HEADERS = ("folder", "folder name", "directory", "wnid", "synset", "code", "id", "class id", "class", "label")
_NAME_HEADERS = ("readable name", "readable", "display name", "name", "class name", "description", "label", "class")
_TITLE = re.compile(
    r".*:|(?=.*\s).*\b(list|legend|classes|labels|categories|names|words|negatives|to reject)\b.*", re.I
)
BULLET = r"(?:[-*+\u2022\u2013] +(?:\[[ xX]\] +)?)"


def read_structured(path: str, text: str) -> list[Any] | dict[Any, Any] | None:
    """The list or map in a JSON or YAML file, from under any key such as `names`. None for a file of lines."""
    named = path.lower().endswith((".json", ".yaml", ".yml"))
    content: Any = None
    if named or re.match(r'\s*(\{|\[\s*["\'{]|\[.*,.*\]\s*$|---\s)', text):
        with suppress(ValueError):
            content = json.loads(text)
    elif not re.search(r"(?m)^\w+: *(\[.*|\n\s*(- |\d+:).*)$", text):
        return None
    try:
        content = content or yaml.load(text, yaml.BaseLoader)  # which makes strings alone: "no" stays a word
    except yaml.YAMLError as error:
        raise InputError(f"{path!r} looks like JSON or YAML, but is neither: {' '.join(str(error).split())}") from error
    if isinstance(content, dict):
        inner = {header_key(key): value for key, value in content.items() if isinstance(value, list | dict)}
        known = [inner[key] for key in map(header_key, LIST_HEADERS) if key in inner]
        if known and len(inner) > 1 and "names" not in inner and "id2label" not in inner:
            raise InputError(f"{path!r} holds several lists: {quoted(list(inner))}. Keep one.")
        content = next(iter(known or (inner.values() if len(inner) == 1 else ())), content)
    return content if isinstance(content, list | dict) else None


def parse_list(path: str, text: str) -> Table:
    """Without bullets. A comma followed by a space is part of a phrase, as if a spreadsheet had quoted it."""
    text = re.sub(rf"(?m)^ *{BULLET}", "", text)
    phrases = r'(?m)^([^"\t\n,;]+(?:[,;] +[^"\t\n,; ][^"\t\n,;]*)+)(?=[,;\t]*$)'
    return parse_table(path, re.sub(phrases, r'"\1"', text))


def is_title(row: Row) -> bool:
    return len(row.cells) == 1 and bool(_TITLE.fullmatch(row.cells[0]))


def is_header(row: Row, names: Sequence[str]) -> bool:
    return len(row.cells) == 1 and header_key(row.cells[0]) in map(header_key, names)


def may_be_class_or_title(row: Row) -> bool:
    unmarked = is_title(row) and not row.cells[0].endswith(":") and not is_header(row, LIST_HEADERS)
    return unmarked or is_header(row, [*AMBIGUOUS_HEADERS, "word", "negative"])


def read_words(path: str | os.PathLike, are_classes: bool = False) -> list[str]:
    """The distinct entries of a list with one word or phrase a line. No line is dropped on a guess."""
    entries = _entries(os.fspath(path), read_text(path), are_classes)
    return list(dict.fromkeys(filter(None, (word.strip() for entry in entries for word in re.split("[;|]", entry)))))


def _is_doubtful(rows: list[Row], are_classes: bool) -> bool:
    """Whether only a guess could tell if the first line is an entry."""
    first = rows[0]
    if are_classes and may_be_class_or_title(first):
        return True
    if len(rows) == 1 or is_header(first, LIST_HEADERS) or first.cells[0].endswith(":"):
        return False
    gap = _after_title(rows)
    if gap and any(header_key(cell) in map(header_key, LIST_HEADERS) for cell in rows[gap].cells):
        return len(rows[gap].cells) == 1 and not is_title(first)
    return may_be_class_or_title(first)


def _entries(path: str, text: str, are_classes: bool = False) -> list[str]:
    if (content := read_structured(path, text)) is not None:
        values = list(content.values()) if isinstance(content, dict) and all(map(str.isdecimal, content)) else content
        if not (isinstance(values, list) and values and all(isinstance(value, str) for value in values)):
            raise InputError(f"{path!r} holds no plain list of words. Give one word or phrase a line.")
        return [" ".join(value.split()) for value in values]
    table = parse_list(path, re.sub(r"(?m)^ *\d+[.)] +", "", text))
    rows = [row for row in table.rows if not row.cells[0].startswith("#")]
    if rows and _is_doubtful(rows, are_classes):
        kind = "a class" if are_classes else "an entry"
        problem = f"{rows[0].cells[0]!r} may be a title or {kind}. Remove a title, or move {kind} to a later line."
        raise table.error(rows[0], problem)
    table, column, width = replace(table, rows=rows), 0, 1
    # A header word can be an entry too. It is a header only on top or, if it is a rare entry, after a title and a gap.
    for first, headers in ((0, LIST_HEADERS + AMBIGUOUS_HEADERS), (_after_title(rows), LIST_HEADERS)):
        if found := replace(table, rows=rows[first : first + 1]).find_header(headers):
            header, (column,) = found
            rows, width = table.below(header), len(header.cells)
            break
    else:
        if rows[1:] and is_title(rows[0]):
            rows = rows[1:]
        elif _after_title(rows) and " " in rows[0].cells[0]:
            warn(f"Took {rows[0].cells[0]!r} in {path!r} for an entry. If it is a title, remove it.")
    words = [" ".join(row.cells[0].split()).rstrip(",") for row in table.values(rows, [column], width)]
    if len(words) == 1 and "," in words[0] and '"' not in text:
        raise table.error(rows[0], "the whole list is on one line. Put each word on a line of its own, or quote it.")
    return words


def read_name_map(path: str | os.PathLike, in_order: Sequence[str] = ()) -> dict[str, str]:
    """Readable names by class, from a table of those two columns, or from a plain list of the classes `in_order`."""
    # Lists of WordNet ids come with a space after the id, and commas between the synonyms.
    path, text = os.fspath(path), re.sub(r"(?m)^(n\d{8}) +(?=\w)", "\\1\t", read_text(path))
    content = read_structured(path, text)
    if isinstance(content, dict) and all(isinstance(name, str) for name in content.values()):
        return content
    table = None if content else parse_table(path, text)
    if table is None or (in_order and 2 * sum(len(row.cells) == 1 for row in table.rows) > len(table.rows)):
        return _by_order(path, _entries(path, text), in_order)
    if found := table.find_header(_FOLDER_HEADERS, _NAME_HEADERS):
        header, columns = found
        rows = table.values(table.below(header), columns, len(header.cells))
    else:
        rows = table.values(table.rows[_after_title(table.rows) :], [0, 1], width=2)
    names: dict[str, str] = {}
    for row in rows:
        folder, name = row.cells[0], " ".join(row.cells[1].split())
        if names.setdefault(folder, name) != name:
            raise table.error(row, f"{folder!r} is named both {names[folder]!r} and {name!r}. Keep one.")
    return names


def _by_order(path: str, names: list[str], classes: Sequence[str]) -> dict[str, str]:
    keys = [re.split(" *[:=] ", name)[0] for name in names if re.search("[:=] ", name)]
    starts = [name.split(" ")[0] for name in names]
    if set(keys) & set(classes) or (sorted(starts) == sorted(classes) and starts != list(classes)):
        raise InputError(f"The lines of {path!r} start with the classes. Put a comma between each class and its name.")
    numbers = [name for name in classes if not means_unknown(name)]
    if list(classes) == sorted(classes) and all(map(str.isdecimal, numbers)):  # As text, 10 comes before 2.
        classes = sorted(numbers, key=int) + [*filter(means_unknown, classes)] * (len(names) > len(numbers))
    if len(names) != len(classes):
        raise InputError(
            f"{path!r} lists {len(names):,} names for {len(classes):,} classes. Give one for each, in the order of the "
            "data's labels, or a table of class and name."
        )
    warn(
        f"Took the names in {path!r} in order: from {classes[0]!r} as {names[0]!r} to {classes[-1]!r} as {names[-1]!r}."
    )
    return dict(zip(classes, names, strict=True))


def _after_title(rows: list[Row]) -> int:
    """The index of the first row after a title: a few lone cells on top, and then an empty row."""
    for index in range(1, min(len(rows), 4)):
        if len(rows[index - 1].cells) > 1:
            break
        if rows[index].number > rows[index - 1].number + 1:
            return index
    return 0
