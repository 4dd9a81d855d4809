"""The package's warnings and errors, for someone who does not code. One that has no wording here is shown as it is."""

import errno
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ..detection.shift import ADVICE
from ..errors import OODPromptWarning

# Each is matched at the start of a warning.
WORDINGS = {
    re.escape(ADVICE): (
        "Most of these photos went to “None of these”, though they look like your classes. The camera, the light or "
        "the background has probably changed. Answer its questions about them, and it will learn the new look."
    ),
    r"This model often confuses its own classes": (
        "It often mixes up your classes. Check that each photo is on the right card, and add more photos."
    ),
    r"The text encoder cannot read (.*): it lacks": r"It cannot read the name \1. A name in English would help it.",
    r"Several classes share a readable name: (.*)\. Only": r"Some names read the same to it: \1. Rename one of each.",
    r"Fewer photos than the \d+ shots asked for in (.*)\. All": r"More photos would help in \1.",
    r"(.*) has 16-bit or floating-point pixels": r"\1 has almost no contrast for the model. Save it as a usual JPEG.",
    r"The score .* has no threshold": "This model has no strictness yet, so it never says “None of these”.",
    r"This model has a local (\w+)": r"Whoever opens this model also needs a copy of its \1's folder on this computer.",
    r"The column .* has the label (.*), which is a list": r"The name \1 reads like a list. Give it a plain name.",
    r"The column .*? has (.*), each taken as one class": r"It takes \1 as the name of one class, and not as a list.",
    r"A photo in the wrong class makes": "Some photos seem to be on the wrong card. They are marked under Teach.",
    r"(.*) cannot name a Hub repo": r"\1 cannot name a model there. Write user/name, in letters and digits.",
    r"The push to \S+ failed: .*(\b401\b|Invalid (credentials|user|token)|[Tt]oken is required)": (
        "Nothing was uploaded, because this computer is not logged in to Hugging Face. Type “hf auth login” in a "
        "terminal, and try again."
    ),
    r"The push to (\S+) failed: .*\b403\b": (
        r"This computer's login may not write to \1. Check the name before the slash, and that your token may write."
    ),
    r"The push to (\S+) failed": r"The upload to \1 failed. Check the name and your connection, and try again.",
}
SYSTEM_ERRORS = {
    errno.ENOENT: "A file or folder is missing, or cannot be made there",
    errno.ENOTDIR: "There is a file where a folder is needed",
    errno.EEXIST: "There is a file where a folder is needed",
    errno.EACCES: "The app is not allowed to use that place",
    errno.EPERM: "The app is not allowed to use that place",
    errno.EROFS: "Nothing can be written in that place",
    errno.ENOSPC: "The disk is full",
    errno.ENAMETOOLONG: "That name is too long",
}
# The step's own news tells of these.
TOLD_ALREADY = r"This update made .* worse|The certified precision .* is withdrawn|Contradiction: .* was learned as "


@contextmanager
def noticing(file_names: Mapping[str, str]) -> Iterator[list[str]]:
    """Yields a list, which gets the block's warnings. Those of other libraries go to the terminal as ever."""
    notices: list[str] = []
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: object) -> None:
        if not issubclass(category, OODPromptWarning):
            show_others(message, category, *where)  # type: ignore[arg-type]
        elif not re.match(TOLD_ALREADY, str(message)):
            notice = in_plain_words(str(message), file_names)
            if notice not in notices:
                notices.append(notice)

    with warnings.catch_warnings(action="always", category=OODPromptWarning):
        warnings.showwarning = show  # type: ignore[assignment]
        yield notices


def failure_in_plain_words(error: Exception, file_names: Mapping[str, str]) -> str:
    """An error of the system is told without its number, also where another error quotes it."""
    cause = error.__cause__ if re.search(r"\[(Errno|WinError) ", str(error)) and error.__cause__ else error
    is_push = str(error).startswith("The push to")
    if is_push or not (isinstance(cause, OSError) and cause.errno):
        return in_plain_words(str(error), file_names)
    what = SYSTEM_ERRORS.get(cause.errno, f"The computer refused that ({cause.strerror})")
    return in_plain_words(f"{what}: '{cause.filename}'." if cause.filename else f"{what}.", file_names)


def in_plain_words(message: str, file_names: Mapping[str, str]) -> str:
    """Photos get the names that they came with, and hints at flags and arguments go."""
    message = re.sub(r" ?\([^()]*(--|=)[^()]*\)", "", message)
    stored_photo = r"'(?:[^']*[/\\])?([0-9a-f]{64})'"
    message = re.sub(stored_photo, lambda photo: f"“{file_names.get(photo[1]) or 'a photo'}”", message)
    for pattern, wording in WORDINGS.items():
        if found := re.match(pattern, message):
            return found.expand(wording)
    message = re.sub(r"\[(Errno|WinError) -?\d+\] ", "", message)
    first, *others = re.split(r"(?<=\.) (?=[A-Z`])", message)
    return " ".join([first, *(each for each in others if not re.search(r"`|(?<!\S)--[a-z]|in Python", each))])
