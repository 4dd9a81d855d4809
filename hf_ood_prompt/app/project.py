"""A project's folder: its photos, and the last steps of the work, each with the model as it then was.

project.json is replaced last and in one move, so a kill leaves the project as it was before a step, or after it.
"""

import hashlib
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError
from ..formats.projects import PROJECT_VERSION, upgraded_project
from ..images.decoding import decode_image
from ..text import with_whole_characters
from .files import replace_file
from .models import Models

MOST_UNDONE = 50
MAX_PIXELS, PICTURE_SIDE = 64_000_000, 320


@dataclass(frozen=True)
class Step:
    number: int = 0
    news: str = ""
    warnings: list[str] = field(default_factory=list)
    model: str | None = None
    """Its folder in models/."""
    waiting: dict[str, list[str]] = field(default_factory=dict)
    """What no model holds yet: photos before the first training, and classes without any. "" is none of these."""
    pool: list[str] = field(default_factory=list)
    """The photos under review."""
    questions: list[str] = field(default_factory=list)
    unsaved: dict[str, list[str]] = field(default_factory=dict)
    """Answers, by class, that `model` has yet to learn. Only the last step has any, until its own model is saved."""
    pool_names: dict[str, list[str]] = field(default_factory=dict)
    """The files that each photo under review came as."""
    changed: dict[str, str] = field(default_factory=dict)
    """How those photos were decided before, where this step has changed that."""
    rejected_at_first: int | None = None
    """How many of the files were rejected when a change of conditions was found in them. None without one."""


class Project:
    """A photo is known by the digest of its file."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder.absolute(), folder.absolute() / "project.json"
        self._read()  # before the lock's file is made in what may be someone else's folder
        folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock = FileLock(self.folder / ".lock", thread_local=False)
            self._lock.acquire(timeout=0)
        except Timeout as error:
            raise InputError(
                f"Another app is working on {str(folder)!r}. Close it, or give another --project."
            ) from error
        saved = self._read()
        self.steps: list[Step] = saved["steps"]
        self._undone: list[Step] = saved["undone"]
        """The one that was undone last comes first."""
        self.origin: str | None = saved.get("origin")
        """The model that it was started from."""
        self.file_names: dict[str, str] = saved.get("file_names", {})
        self.stamps: dict[str, str | None] = saved.get("stamps", {})
        """What each folder outside held, when the project last read or saved a model there."""
        made = {name: saved.get("models", {}).get(name) for name in _models_of([*self.steps, *self._undone])}
        self.models = Models(self.folder / "models", made)
        self._last_number: int = saved["last_number"]
        if not self._file.exists():
            self._write(self.steps, [])
        for part in ("photos", "pictures", "models"):
            (self.folder / part).mkdir(exist_ok=True)

    def _read(self) -> dict[str, Any]:
        if not self._file.exists():
            if self.folder.is_dir() and any(file.name[0] != "." for file in self.folder.iterdir()):
                raise InputError(f"{str(self.folder)!r} holds other files, and no project. Choose an empty folder.")
            return {"steps": [Step()], "undone": [], "last_number": 0}
        try:
            saved = json.loads(self._file.read_bytes())
            if saved["format_version"] <= PROJECT_VERSION:
                return _checked(upgraded_project(saved))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, IsADirectoryError) as error:
            raise InputError(
                f"{str(self._file)!r} is damaged, or is not this app's file. Nothing was changed. Choose an empty "
                "folder. If this was a project, restore that file from a backup, or give the last of its models/ as "
                "MODEL with another --project."
            ) from error
        raise InputError(f"The project {str(self.folder)!r} is of a newer format. Upgrade hf_ood_prompt to open it.")

    def close(self) -> None:
        self._lock.release()

    @property
    def step(self) -> Step:
        return self.steps[-1]

    @property
    def undone(self) -> Step | None:
        """The step that `redo` would restore. A new step drops it."""
        return self._undone[0] if self._undone else None

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    def redo(self) -> None:
        """Restore the step that was undone last. The workspace must then `reload` its model."""
        if not self._undone:
            raise InputError("There is nothing to redo.")
        self._write([*self.steps, self._undone[0]], self._undone[1:])

    def photo(self, digest: str) -> Path:
        return self.folder / "photos" / digest

    def picture(self, digest: str) -> Path:
        """A small JPEG, which every browser can show."""
        return self.folder / "pictures" / f"{digest}.jpg"

    def has(self, digest: str) -> bool:
        return digest.isalnum() and self.photo(digest).is_file()

    def store(self, content: bytes, file_name: str) -> str:
        digest = hashlib.sha256(content).hexdigest()
        if not self.has(digest):
            image = decode_image(content, min_side=PICTURE_SIDE, max_pixels=MAX_PIXELS)
            image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
            image.save(self.picture(digest), quality=85)
            replace_file(self.photo(digest), content)
        self.file_names[digest] = file_name
        return digest

    def commit(self, model: Any = None, is_first: bool = False, **changes: Any) -> None:
        """One more step, with a `model` if that has changed. Numbers are never used twice."""
        self._last_number += 1
        step = replace(replace(self.step, number=self._last_number, news="", warnings=[]), **changes)
        step = step if model is None else self._saved(step, model)
        self._write([step] if is_first else [*self.steps[-MOST_UNDONE:], step], [])
        if model is not None:
            self.models.pack_older(_models_of(self.steps))

    def complete(self, model: Any) -> None:
        """Save the model that has learned the last step's answers."""
        self._write([*self.steps[:-1], self._saved(self.step, model)], self._undone)
        self.models.pack_older(_models_of(self.steps))

    def _saved(self, step: Step, model: Any) -> Step:
        return replace(step, model=self.models.save(model, step.number), unsaved={})

    def go_back(self, steps: list[Step], damaged: list[str]) -> None:
        """To earlier `steps`. Where `damaged` models force that, they stay, and so does the list of all steps."""
        reached = {step.number for step in steps}
        undone = [step for step in [*self.steps, *self._undone] if step.number not in reached]
        undone = [step for step in undone if step.model not in damaged]
        if damaged:
            copy = self.folder / f"project-{os.urandom(4).hex()}.json"
            replace_file(copy, self._file.read_bytes())
            for name in damaged:
                self.models.made.pop(name, None)
            news = "A saved model is damaged, so the app went back to the last one that works."
            warning = f"Repeat the changes since then. The damaged model stays, and {copy.name} lists those changes."
            steps = [*steps[:-1], replace(steps[-1], news=news, warnings=[warning])]
        self._write(steps, undone)

    def note_stamp(self, folder: Path, stamp: str | None) -> None:
        self.stamps[str(folder)] = stamp
        self._write(self.steps, self._undone)

    def _write(self, steps: list[Step], undone: list[Step]) -> None:
        saved = {
            "format_version": PROJECT_VERSION,
            "origin": self.origin,
            "last_number": self._last_number,
            "steps": list(map(vars, steps)),
            "undone": list(map(vars, undone)),
            "file_names": dict(self.file_names),
            "stamps": self.stamps,
            "models": self.models.made,
        }
        replace_file(self._file, json.dumps(saved).encode())
        self.steps = steps
        self._undone = undone
        self.models.keep_only(_models_of([*steps, *undone]))


def _models_of(steps: list[Step]) -> list[str]:
    return [step.model for step in steps if step.model]


def _checked(saved: dict[str, Any]) -> dict[str, Any]:
    """Other programs have a project.json too."""
    steps = [Step(**step) for step in with_whole_characters(saved["steps"])]
    undone = [Step(**step) for step in with_whole_characters(saved["undone"])]
    if not steps or not isinstance(saved["last_number"], int):
        raise ValueError("It has no steps.")
    if not all(step.model is None or step.model.isdecimal() for step in [*steps, *undone]):
        raise ValueError("It names a model outside the project.")
    if not all(isinstance(saved.get(key, {}), dict) for key in ("file_names", "stamps", "models")):
        raise ValueError("One of its tables is none.")
    return saved | {"steps": steps, "undone": undone}
