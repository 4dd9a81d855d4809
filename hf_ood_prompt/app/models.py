"""The models in a project's folder. The app deletes only those that it saved, and that are still as it saved them."""

from collections.abc import Collection
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from ..hub.formats import MODEL_FILES
from ..hub.storage import stamp_of


class Models:
    def __init__(self, folder: Path, made: dict[str, str | None]) -> None:
        """`made` has each model's stamp, or None where an earlier release noted none."""
        self.folder = folder
        self.made = made

    def save(self, model: Any, number: int) -> str:
        """Under a name that is free: an older project.json does not know of the later models."""
        name = next(str(each) for each in count(number) if not (self.folder / str(each)).exists())
        model.save_pretrained(self.folder / name)
        self.made[name] = stamp_of(self.folder / name)
        return name

    def keep_only(self, names: Collection[str | None]) -> None:
        for name in [each for each in self.made if each not in names]:
            folder = self.folder / name
            with suppress(OSError):  # such as a file of someone else's, which stays with its folder
                if not folder.is_symlink() and not self.has_changed(name):
                    for file in MODEL_FILES:
                        (folder / file).unlink(missing_ok=True)
                    folder.rmdir()
            del self.made[name]

    def has_changed(self, name: str) -> bool:
        stamp = self.made.get(name)
        return stamp is not None and stamp != stamp_of(self.folder / name)
