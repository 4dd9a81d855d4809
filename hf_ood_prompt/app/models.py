"""The models in a project's folder. The app packs or deletes only those that it saved, and that are still as saved."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..errors import InputError
from ..formats.projects import restore_whitening
from ..hub.formats import MODEL_FILES
from ..hub.storage import current_files, holds_model, stamp_of
from .packing import INDEX, DamagedError, Index, Pieces

# The last models share nothing, so one damaged file never costs the work, and any command can open them.
KEPT_WHOLE = 2
# A project of an earlier format shrinks over several steps, so that none takes long.
MOST_PACKED_AT_ONCE = 3


class Models:
    def __init__(self, folder: Path, made: dict[str, str | None]) -> None:
        """`made` has each model's stamp, or None where an earlier release noted none."""
        self.folder = folder
        self.made = made
        self._pieces = Pieces(folder.with_name("pieces"))

    def save(self, model: Any, number: int) -> str:
        """Under a name that is free: an older project.json does not know of the later models."""
        name = next(str(each) for each in count(number) if not (self.folder / str(each)).exists())
        model.save_pretrained(self.folder / name)
        self.made[name] = stamp_of(self.folder / name)
        return name

    @contextmanager
    def whole(self, name: str) -> Iterator[Path | None]:
        """A folder to load the model from, or None if it is gone or cannot be unpacked."""
        if holds_model(self.folder / name):
            yield self.folder / name
            return
        try:
            index = Index.read(self.folder / name)
            files = self._pieces.files_of(index)
        except DamagedError:
            yield None
            return
        with TemporaryDirectory() as scratch:
            for file, content in files.items():
                Path(scratch, file).write_bytes(content)
            restore_whitening(Path(scratch), index.left_out)
            yield Path(scratch)

    def pack_older(self, names: Sequence[str]) -> None:
        """Of the steps' models, oldest first."""
        older = [self.folder / name for name in dict.fromkeys(names)][:-KEPT_WHOLE]
        packed = [folder for folder in older if (folder / INDEX).exists()]
        done = 0
        for folder in reversed(older):
            if done == MOST_PACKED_AT_ONCE:
                break
            like = min(packed, key=lambda each: abs(int(each.name) - int(folder.name)), default=None)
            # The step is saved already. A model that is damaged, or finds no room, stays as it is.
            with suppress(OSError, ValueError, InputError):
                if holds_model(folder) and current_files(folder) == folder and self._is_own(folder.name):
                    self._pieces.pack(folder, like)
                    packed.append(folder)
                    done += 1

    def keep_only(self, names: Collection[str | None]) -> None:
        freed: set[str] = set()
        for name in [each for each in self.made if each not in names]:
            folder = self.folder / name
            with suppress(OSError, DamagedError):  # such as a file of someone else's, which stays with its folder
                if self._is_own(name):
                    if (folder / INDEX).exists():
                        freed |= Index.read(folder).pieces
                    for file in (*MODEL_FILES, INDEX):
                        (folder / file).unlink(missing_ok=True)
                    folder.rmdir()
            del self.made[name]
        if freed:
            self._delete_unused(freed)

    def _delete_unused(self, pieces: set[str]) -> None:
        """Models that project.json does not list count too. An index that cannot be read may need any piece."""
        with suppress(OSError, DamagedError):
            for file in self.folder.glob(f"*/{INDEX}"):
                pieces = pieces - Index.read(file.parent).pieces
            for piece in pieces:
                (self._pieces.folder / piece).unlink(missing_ok=True)

    def _is_own(self, name: str) -> bool:
        return not (self.folder / name).is_symlink() and not self.has_changed(name)

    def stamp(self, name: str) -> str | None:
        if holds_model(self.folder / name):
            return stamp_of(self.folder / name)
        try:
            return Index.read(self.folder / name).stamp
        except DamagedError:
            return None

    def has_changed(self, name: str) -> bool:
        stamp = self.made.get(name)
        return stamp is not None and stamp != self.stamp(name)
