"""A project's folder: its photos, and the last steps of the work, each with the model as it then was.

project.json is replaced last and in one move, so a kill leaves the project as it was before a step, or after it.
"""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError
from ..images.decoding import decode_image

PROJECT_VERSION = 2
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


class Project:
    """A photo is known by the digest of its file."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder.absolute(), folder.absolute() / "project.json"
        if not self._file.exists() and folder.is_dir() and any(file.name[0] != "." for file in folder.iterdir()):
            raise InputError(f"{str(folder)!r} holds other files, and no project. Choose an empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock = FileLock(self.folder / ".lock", thread_local=False)
            self._lock.acquire(timeout=0)
            saved = json.loads(self._file.read_bytes()) if self._file.exists() else {}
            if saved.get("format_version", 1) > PROJECT_VERSION:
                raise InputError(f"The project {str(folder)!r} is of a newer format. Upgrade hf_ood_prompt to open it.")
            self.steps = [Step(**step) for step in saved.get("steps", [{}])]
        except Timeout as error:
            raise InputError(
                f"Another app is working on {str(folder)!r}. Close it, or give another --project."
            ) from error
        except (json.JSONDecodeError, TypeError, AttributeError) as error:
            raise InputError(f"{str(self._file)!r} is damaged ({error}). Restore it from a backup.") from error
        self.origin: str | None = saved.get("origin")
        """The model that it was started from."""
        self.file_names: dict[str, str] = saved.get("file_names", {})
        self._last_number: int = saved.get("last_number", 0)
        self._write(self.steps)
        for part in ("photos", "pictures", "models"):
            (self.folder / part).mkdir(exist_ok=True)

    def close(self) -> None:
        self._lock.release()

    @property
    def step(self) -> Step:
        return self.steps[-1]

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
            _replace(self.photo(digest), content)
        self.file_names[digest] = file_name
        return digest

    def model_folder(self, step: Step) -> Path | None:
        return self.folder / "models" / step.model if step.model else None

    def commit(self, model: Any = None, is_first: bool = False, **changes: Any) -> None:
        """One more step, with a `model` if that has changed. Numbers are never used twice."""
        self._last_number += 1
        step = replace(replace(self.step, number=self._last_number, news="", warnings=[]), **changes)
        step = step if model is None else self._saved(step, model)
        self._write([step] if is_first else [*self.steps[-MOST_UNDONE:], step])

    def complete(self, model: Any) -> None:
        """Save the model that has learned the last step's answers."""
        self._write([*self.steps[:-1], self._saved(self.step, model)])

    def _saved(self, step: Step, model: Any) -> Step:
        step = replace(step, model=str(step.number), unsaved={})
        model.save_pretrained(self.model_folder(step))
        return step

    def undo(self) -> None:
        self._write(self.steps[:-1])

    def _write(self, steps: list[Step]) -> None:
        facts = {"format_version": PROJECT_VERSION, "origin": self.origin, "last_number": self._last_number}
        saved = {**facts, "steps": list(map(vars, steps)), "file_names": dict(self.file_names)}
        _replace(self._file, json.dumps(saved).encode())
        self.steps = steps
        for folder in (self.folder / "models").glob("*"):
            if folder.name not in {step.model for step in steps}:
                shutil.rmtree(folder, ignore_errors=True)


def _replace(file: Path, content: bytes) -> None:
    scratch = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    with scratch.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    scratch.replace(file)
