"""Copies of photos, in one folder a decision."""

import filecmp
import re
import shutil
import unicodedata
from collections.abc import Sequence
from itertools import count
from pathlib import Path

UNKNOWN_FOLDER, ASK_FOLDER = "_unknown", "_ask"
MOST_BYTES = 200
# What Windows forbids in a name includes all that could lead out of a folder anywhere.
FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.I)


def folder_names(class_names: Sequence[str]) -> dict[str, str]:
    """A folder of its own for each class, on any file system."""
    safe = {name: FORBIDDEN.sub("_", name.encode()[:MOST_BYTES].decode(errors="ignore")) for name in class_names}
    taken, folders = {UNKNOWN_FOLDER, ASK_FOLDER}, {}
    for name in sorted(class_names, key=lambda name: safe[name] != name):  # Those that need no change choose first.
        spellings = (safe[name] if number == 1 else f"{safe[name]}-{number}" for number in count(1))
        folders[name] = next(each for each in spellings if _key(each) not in taken)
        taken.add(_key(folders[name]))
    return folders


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def copy_into(file: Path, folder: Path) -> None:
    """Beside any other file of its name. A copy that is there already is left as it is."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        target = folder / (file.name if number == 1 else f"{file.stem}-{number}{file.suffix}")
        try:
            target.touch(exist_ok=False)
        except FileExistsError:
            if target.is_file() and filecmp.cmp(file, target, shallow=False):
                return
            continue
        try:
            shutil.copy2(file, target)
        except BaseException:
            target.unlink()
            raise
        return
