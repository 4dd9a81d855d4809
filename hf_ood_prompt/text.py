"""Text for a terminal, in which names cannot act as escape sequences."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

_INVISIBLE = ("Cc", "Cs", "Zl", "Zp")
_DIRECTION_MARKS = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def printable(text: str) -> str:
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _INVISIBLE or c in _DIRECTION_MARKS else c for c in text
    )


def with_whole_characters(saved: Any) -> Any:
    """JSON content with each lone surrogate spelled out. Earlier releases saved names that are refused now."""
    if isinstance(saved, str):
        return saved.encode(errors="backslashreplace").decode()
    if isinstance(saved, list):
        return [with_whole_characters(each) for each in saved]
    if isinstance(saved, dict):
        return {with_whole_characters(key): with_whole_characters(value) for key, value in saved.items()}
    return saved


def as_cell(text: str) -> str:
    """For a CSV file: a spreadsheet shows it, and does not run it as a formula."""
    return ("'" if text.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(text)


def from_cell(cell: str) -> str:
    """Without the apostrophe that `as_cell` puts before a formula."""
    return re.sub(r"^'(?=\s*[=+\-@])", "", cell)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


class HubId(str):
    """The name of a data set that was read from the Hub. A card may show it."""


class FolderName(str):
    """A name that was taken from a path, and not typed. It must not leave the machine."""
