"""Up to format version 4, only the card repeats the order of the classes that the config gives."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError, quoted
from ..hub.cards import as_text, was_edited
from ..hub.formats import ADAPTER_CONFIG, CARD, read_json


def check_class_order(folder: Path, record: Mapping[str, Any]) -> None:
    """A card that is missing or was edited proves nothing. A class that was renamed in the config is let be."""
    card = folder / CARD
    if "rows" in record or not card.is_file() or was_edited(card):
        return
    section = re.search(r"(?ms)^## (?:Seen c|C)lasses[^\n]*\n(.*?)(?=^## |\Z)", card.read_text("utf-8", "replace"))
    # Split as the card's list is, since a name may hold a comma.
    names = ", ".join(map(as_text, read_json(folder / ADAPTER_CONFIG)["class_names"])).split(", ")
    for line in section[1].splitlines() if section else ():
        listed = re.sub(r" and \d+ more$", "", line).split(", ")
        if set(listed) <= set(names) and listed != names[: len(listed)]:
            raise InputError(
                f"The class_names in {str(folder / ADAPTER_CONFIG)!r} are not in the order that the model was saved "
                f"with, so its labels would be wrong. Put them back as {CARD} lists them: {quoted(listed)}."
            )
