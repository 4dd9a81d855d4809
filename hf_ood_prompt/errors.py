"""Faults that the user can mend, and the words for them."""

import difflib
import os
import re
import warnings
from collections.abc import Collection, Iterable
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path


class InputError(ValueError):
    """Bad input. The message names the cause and the mend; the command line prints it without a traceback."""

    def __str__(self) -> str:
        return shortened(super().__str__())


class OODPromptWarning(UserWarning):
    """The work goes on, but the result may be other than the user expects."""


def shortened(message: str) -> str:
    """Without the middle of any overlong word or line, so that no message echoes a whole image or file."""
    message = re.sub(r"(?<!\S)(\S{100})\S{200,}(\S{100})", r"\1[...]\2", message)
    return re.sub(r"(?m)^(.{700}).{100,}(.{400})$", r"\1 [...] \2", message)


def warn(message: str) -> None:
    warnings.warn(shortened(message), OODPromptWarning, stacklevel=3)


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the closest choice, with a leading space; empty where none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""


def quoted(names: Collection[str], most: int = 5) -> str:
    """The first few names, quoted, and a count of the rest."""
    shown = ", ".join(repr(name) for name in list(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(
            f"Unknown {what} {value!r}.{did_you_mean(str(value), choices)} Choose from: {', '.join(choices)}."
        )


def check_range(what: str, value: int, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= value <= high:
        raise InputError(f"{what} must be a whole number from {low:,} to {high:,}, not {value!r}.")


def require_extra(extra: str, what: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f'{what} needs the {extra} extra. In the project\'s folder: pip install ".[{extra}]"')


def check_writable(*files: Path | None) -> None:
    """Before long work, make sure that its results have somewhere to go."""
    given = [file.absolute() for file in files if file]
    if len(set(given)) < len(given):
        raise InputError(f"Two results would both be written to {str(given[0])!r}. Give each a file of its own.")
    for file in given:
        nearest = next(path for path in (file, *file.parents) if path.exists())
        if nearest.is_dir() == (nearest == file) or not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write the file {str(file)!r}. Choose another path.")
