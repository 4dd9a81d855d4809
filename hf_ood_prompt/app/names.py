"""What a typed name means, and how the app words names and counts."""

import re
from collections.abc import Collection

from ..data.labels import checked_class_names, own_spelling, readable_name
from ..data.unknown import means_unknown, sounds_unknown
from ..errors import InputError

NONE = ""
"""In place of a class: none of these."""

_REJECTS = re.compile(r"none( of (these|them|the above))?|others?|ood", re.I)
_DOUBTS = re.compile(
    r"(i('?m| am)? )?(not sure|unsure|(do not|don'?t) know|can(no|')?t (tell|say))|no idea|dunno|idk|maybe|skip|", re.I
)


def counted(count: int, thing: str = "photo") -> str:
    return f"{count} {thing}{'s' * (count != 1)}"


def title(name: str) -> str:
    return f"“{name}”" if name else "“None of these”"


def meaning_of(typed: str, classes: Collection[str]) -> str:
    """The class that a typed name means, which may be new, or none of these. A doubt is no answer."""
    name = " ".join(typed.split())
    if not name:
        raise InputError("Type a name first.")
    name = own_spelling(checked_class_names([name])[0], [each for each in classes if each])
    if name in classes:
        return name
    words = readable_name(name).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").strip("?!. ")
    if means_unknown(name) or _REJECTS.fullmatch(words):
        return NONE
    if _DOUBTS.fullmatch(words) or sounds_unknown(name):
        raise InputError(
            f"{title(name)} sounds like no class, so nothing was learned. Leave a photo out if you are not sure of "
            "it, and choose “None of these” if it shows none of your classes."
        )
    return name
