"""What the app is working on. It lives in the server, so a reload of the page loses nothing."""

import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..data.labels import checked_class_names, own_spelling
from ..data.unknown import class_or_unknown, means_unknown
from ..detection.explanation import Explanation
from ..detection.review import Question
from ..errors import InputError, OODPromptWarning, warn
from ..fewshot.quality import quality_text
from ..hub.storage import check_output_folder
from ..images.decoding import has_image_header
from ..images.sources import readable_rows
from ..progress import reporting_to

Progress = Callable[[float, str], object]


class Workspace:
    def __init__(self, model: Any, backbone: str | None, dtype: str, device: str | None = None) -> None:
        self.device = device
        self.model, self.backbone, self.dtype = model, backbone, dtype
        self.scratch = TemporaryDirectory()
        self.learned: dict[str, list[str]] = {}
        self.waiting: dict[str, list[str]] = {}
        """Classes and photos that the model has yet to learn."""
        self.tried: str | None = None
        self.others: dict[str, Any] = {}
        """The features of the photos that were tried or reviewed."""
        self.questions: list[Question] = []
        self.is_unsaved = False
        self.news: list[str] = []
        self.warnings: list[str] = []

    @contextmanager
    def step(self) -> Iterator[None]:
        """One action of the user's, whose news and warnings replace the last one's."""
        self.news = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", OODPromptWarning)
            try:
                yield
            finally:
                self.warnings = list({str(w.message): None for w in caught if w.category is OODPromptWarning})

    @property
    def class_names(self) -> list[str]:
        return list(dict.fromkeys([*(self.model.class_names if self.model else ()), *self.waiting]))

    @property
    def trained(self) -> Any:
        if not self.model:
            raise InputError("There is no model yet. Add photos and train one under Teach.")
        return self.model

    def quality(self) -> list[str]:
        return quality_text(self.model.head).splitlines()[:3] if self.model else []

    def _spelled(self, name: str | None) -> str:
        if not (name := " ".join((name or "").split())):
            raise InputError("Name the class first.")
        return own_spelling(checked_class_names([name])[0], self.class_names)

    def add(self, name: str | None, files: Sequence[str]) -> None:
        class_or_unknown(name := self._spelled(name), self.class_names)
        self.waiting[name] = list(dict.fromkeys([*self.waiting.get(name, []), *_readable(files)]))

    def remove(self, name: str | None) -> None:
        """The photos that wait under a class; or where there are none, the class itself."""
        if (name := self._spelled(name)) in self.waiting:
            del self.waiting[name]
        else:
            self._update(remove=[name])

    def train(self, progress: Progress) -> None:
        """From the backbone the first time. After that the model is updated, and keeps its corrections."""
        from .. import fit

        if not self.waiting:
            raise InputError("There is nothing new to learn. Name a class and drop photos on it.")
        photos = {name: files for name, files in self.waiting.items() if files}
        progress(0, "Loading the backbone")
        with reporting_to(progress):
            if model := self.model:
                self.news = _told(model.update(add=photos, classes=self._named_alone()))
            else:
                model = fit(
                    photos or None, self.backbone, classes=self._named_alone(), dtype=self.dtype, device=self.device
                )
                self.news = ["Trained. Try it on a photo."]
        for name, files in photos.items():
            self.learned.setdefault(name, []).extend(files)
        self.model, self.waiting, self.is_unsaved = model, {}, True

    def _named_alone(self) -> list[str]:
        return [name for name, files in self.waiting.items() if not files and not means_unknown(name)]

    def _update(self, **changes: Any) -> None:
        self.news, self.is_unsaved = _told(self.trained.update(**changes)), True

    def try_photo(self, file: str | None) -> None:
        if file:
            self.others[file] = self.trained.embed(file)[0]
        self.tried = file

    def explanation(self) -> Explanation | None:
        return self.trained.explain(self.tried, top_k=5)[0] if self.tried else None

    def answer(self, file: str | None, name: str | None) -> None:
        """None is for none of the classes."""
        if file is None:
            raise InputError("There is no photo to answer for.")
        if name is None or (means_unknown(name) and name not in self.class_names):
            self._update(unknown=file)
        else:
            self._update(add={(name := self._spelled(name)): file})
            self.learned.setdefault(name, []).append(file)
        self.questions = [each for each in self.questions if each.path != file]

    def review(self, files: Sequence[str], progress: Progress) -> None:
        model, files = self.trained, _readable([file for file in files if has_image_header(file)])
        if not files:
            raise InputError("There are no photos among these files.")
        with reporting_to(progress):
            self.others |= zip(files, model.embed(files), strict=True)
        self.questions = list(model.review(files))
        self.news = [
            f"It looked at {len(files)} photos, and asks about the {len(self.questions)} that would teach it most."
        ]

    def set_threshold(self, value: float) -> None:
        self.trained.set_threshold(value)
        self.is_unsaved = True

    def save(self, folder: str, overwrite: bool) -> None:
        if not folder.strip():
            raise InputError("Name the folder first.")
        check_output_folder(path := Path(folder.strip()).expanduser().absolute(), overwrite)
        self.trained.save_pretrained(path)
        self._kept(f"Saved the model in {path}")

    def archive(self) -> str:
        self.trained.save_pretrained(folder := Path(self.scratch.name, "model"))
        self._kept("The archive is ready below. Unpacked, it is a saved model.")
        return shutil.make_archive(str(folder), "zip", self.scratch.name, folder.name)

    def push(self, repo: str, private: bool) -> None:
        self._kept(f"Pushed to {self.trained.push_to_hub(repo.strip(), private=private or None).repo_url}")

    def _kept(self, news: str) -> None:
        self.news, self.is_unsaved = [news], False
        if self.waiting:
            warn("Some photos or classes are not learned yet, so the model does not have them. Train under Teach.")


def _readable(files: Sequence[str]) -> list[str]:
    return [files[row] for row in readable_rows(files, range(len(files)), skip_unreadable=True)]


def _told(change: Any) -> list[str]:
    """The command line's report lists files, whose paths here are the server's."""
    classes = [f"Added {name}." for name in change.added] + [f"Retired {name}." for name in change.removed]
    photos = [f"Learned {len(change.decisions)} photo{'s' * (len(change.decisions) > 1)}."] * bool(change.decisions)
    return [" ".join([*photos, *classes]), *change.notes]
