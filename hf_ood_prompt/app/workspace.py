"""What the app is working on. It lives in the server, so a reload of the page loses nothing."""

import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers import PrinterCallback, TrainerCallback

from ..data.labels import checked_class_names, own_spelling
from ..detection.answers import means_unknown
from ..detection.explanation import Explanation
from ..detection.review import Question
from ..errors import InputError, OODPromptWarning, warn
from ..hub.storage import check_output_folder
from ..idlike.quality import quality_text
from ..images.decoding import has_image_header
from ..images.sources import readable_rows

Progress = Callable[[float, str], object]
PHOTOS_A_STEP = 4
# Of a training's progress bar: after the photos, and after the words and crops.
ENCODED, MINED = 0.4, 0.7


class _Steps(TrainerCallback):
    def __init__(self, progress: Progress) -> None:
        self.progress = progress

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.progress(MINED + (1 - MINED) * state.global_step / state.max_steps, "Learning the prompts")


class Workspace:
    def __init__(self, model: Any, backbone: str | None, dtype: str) -> None:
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
        name = self._spelled(name)
        self.waiting[name] = list(dict.fromkeys([*self.waiting.get(name, []), *_readable(files)]))

    def remove(self, name: str | None) -> None:
        """The photos that wait under a class; or where there are none, the class itself."""
        if (name := self._spelled(name)) in self.waiting:
            del self.waiting[name]
        else:
            self._update(remove=[name])

    def train(self, progress: Progress) -> None:
        """From the backbone the first time. After that the model is updated, and keeps its corrections."""
        from .. import IDLikeCLIP, IDLikeConfig, IDLikeTrainer, IDLikeTrainingArguments, load_images

        if not self.waiting:
            raise InputError("There is nothing new to learn. Name a class and drop photos on it.")
        photos = {name: files for name, files in self.waiting.items() if files}
        rows = [(file, name) for name, files in photos.items() for file in files]
        progress(0, "Loading the backbone")
        config = IDLikeConfig(class_names=list(photos or self.waiting))
        model = self.model or IDLikeCLIP.from_backbone(self.backbone, config, dtype=self.dtype)
        self._embed(model, [file for file, _ in rows], lambda share, text: progress(ENCODED * share, text))
        progress(ENCODED, "Finding look-alikes")
        if rows and not self.model:
            args = IDLikeTrainingArguments(self.scratch.name, save_strategy="no", disable_tqdm=True)
            trainer = IDLikeTrainer(model, args, train_dataset=load_images(rows), callbacks=[_Steps(progress)])
            trainer.remove_callback(PrinterCallback)
            trainer.train()
            if len(photos) < len(self.waiting):
                model.update(classes=list(self.waiting))
            self.news = ["Trained. Try it on a photo."]
        else:
            self.news = _told(model.update(add=photos, classes=list(self.waiting)))
        for name, files in photos.items():
            self.learned.setdefault(name, []).extend(files)
        self.model, self.waiting, self.is_unsaved = model, {}, True

    def _embed(self, model: Any, files: list[str], progress: Progress) -> list[Any]:
        """In steps, for the progress bar. Later work finds these in the cache."""
        rows: list[Any] = []
        for start in range(0, len(files), PHOTOS_A_STEP):
            progress(start / len(files), f"Looking at photo {start + 1} of {len(files)}")
            rows.extend(model.embed(files[start : start + PHOTOS_A_STEP]))
        return rows

    def _update(self, **lesson: Any) -> None:
        self.news, self.is_unsaved = _told(self.trained.update(**lesson)), True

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
        self.others |= zip(files, self._embed(model, files, progress), strict=True)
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
