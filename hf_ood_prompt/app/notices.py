"""The package's warnings, for someone who does not code. One that has no wording here is shown as it is."""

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


def in_plain_words(message: str, file_names: Mapping[str, str]) -> str:
    """Photos get the names that they came with, and hints at flags and arguments go."""
    message = re.sub(r" ?\([^()]*(--|=)[^()]*\)", "", message)
    stored_photo = r"'(?:[^']*[/\\])?([0-9a-f]{64})'"
    message = re.sub(stored_photo, lambda photo: f"“{file_names.get(photo[1]) or 'a photo'}”", message)
    for pattern, wording in WORDINGS.items():
        if found := re.match(pattern, message):
            return found.expand(wording)
    return message
