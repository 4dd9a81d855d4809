"""What a user of the app can do. Each action names its photos and classes, and is one step that can be undone."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..detection.shift import ADVICE, rejected_for_conditions
from ..embedding.cache import recall_path
from ..errors import InputError, warn
from ..fewshot.comparison import class_changes
from ..hub.formats import EXAMPLES, RESTORE
from ..hub.storage import holds_model, home_of, locked, stamp_of
from .names import NONE, counted, meaning_of, title
from .pool import Pool
from .project import Project, Step
from .strictness import keeping_share


def _photos_on(cards: dict[str, list[str]]) -> set[str]:
    return {photo for photos in cards.values() for photo in photos}


class Workspace:
    def __init__(self, project: Project, model: Any = None, **loading: Any) -> None:
        """`model` starts an empty project. `loading` has `backbone`, `dtype` and `device`."""
        self.project, self.loading, self.model = project, loading, model
        self.pool = Pool(project)
        if model is None:
            self.reload()
            return
        for photo in model.examples.photos:
            with suppress(OSError, InputError):  # It is then shown without its picture.
                if path := recall_path(photo.digest):
                    project.store(Path(path).read_bytes(), Path(path).name)
        project.stamps |= {str(folder): stamp for folder, stamp in model._stamps.items()}
        project.commit(model, is_first=True)

    def reload(self) -> None:
        """Take the model of the project's last step."""
        self._go_to(self.project.steps)

    def _go_to(self, steps: list[Step]) -> None:
        """Or further back, past damaged models. The project changes only once a model has loaded."""
        damaged: list[str] = []
        model = None
        while name := steps[-1].model:
            if model := self._load(name):
                break
            damaged.append(name)
            steps = [step for step in steps if step.model != name]
            if not steps:
                raise InputError(
                    f"The model {name} in {str(self.project.models.folder)!r} is damaged or gone, and there is no "
                    "earlier one. Nothing was changed. Restore it, or start a new project from another model."
                )
        if model:
            for label, photos in steps[-1].unsaved.items():
                with keeping_share(model):
                    model.update(**self._answer(self._files(photos), label))
        if steps is not self.project.steps:
            self.project.go_back(steps, damaged)
        self.model = model

    def _load(self, name: str) -> Any:
        """None for a damaged model."""
        from ..idlike.modeling import IDLikeCLIP

        models = self.project.models
        try:
            with models.whole(name) as folder:
                if folder is None:
                    return None
                model = IDLikeCLIP.from_pretrained(folder, **self.loading)
        except InputError as error:
            # A missing backbone or a newer format is no reason to give up a step.
            if RESTORE in str(error) or EXAMPLES in str(error) or models.has_changed(name):
                return None
            raise
        return model if model.has_examples else None

    def finish_saving(self) -> None:
        """A model takes long to write, so an answer is only noted at first. Any later step starts with this."""
        if self.project.step.unsaved:
            self.project.complete(self.model)

    def _answer(self, files: list[Path], name: str) -> dict[str, Any]:
        return {"add": {name: files}} if name else {"unknown": files}

    @property
    def cards(self) -> dict[str, list[str]]:
        """Each class's photos, as the model holds them; and those to reject."""
        cards = {name: list[str]() for name in (self.model.class_names if self.model else ())}
        cards |= {name: list(photos) for name, photos in self.project.step.waiting.items() if name not in cards}
        cards[NONE] = cards.pop(NONE, [])
        if self.model:
            examples = self.model.examples
            for photo in examples.photos:
                if examples.calibration_is_labelled or photo.role != "calibration":
                    cards[photo.label if photo.label in examples.class_ids else NONE].append(photo.digest)
        return cards

    def _files(self, photos: Iterable[str]) -> list[Path]:
        if not all(map(self.project.has, photos := list(dict.fromkeys(photos)))):
            raise InputError("That photo came with the model, and its file is not here. Add it again to change it.")
        return list(map(self.project.photo, photos))

    def _class(self, name: str, or_none: bool = True) -> str:
        if name not in self.cards or not (name or or_none):
            raise InputError(f"There is no class {title(name)} any more. It may have been changed in another window.")
        return name

    def _new_name(self, name: str, instead_of: str | None = None) -> str:
        if (own := meaning_of(name, self.cards)) == NONE:
            raise InputError(f"{title(name)} sounds like no class. Put such photos on the card “None of these”.")
        if own in self.cards and own != instead_of:
            raise InputError(f"There is a class {title(own)} already.")
        return " ".join(name.split())

    def add_class(self, name: str = "", photos: Sequence[str] = ()) -> None:
        """Photos that come without a name get one that can be changed."""
        spare = (f"Class {number}" for number in range(1, len(self.cards) + 1))
        name = meaning_of(name, self.cards) if name.strip() else next(each for each in spare if each not in self.cards)
        if photos:
            return self._assign(photos, name)
        name = self._new_name(name or "none of these")
        self._note(news=f"Added the class {title(name)}.", waiting=self.project.step.waiting | {name: []})

    def assign(self, photos: Sequence[str], to: str) -> None:
        """Add photos to a card, or move them there."""
        self._assign(photos, self._class(to))

    def _assign(self, photos: Sequence[str], to: str) -> None:
        if not (files := self._files(photos)):
            raise InputError("Choose some photos first.")
        moved = sum(photo in own for name, own in self.cards.items() if name != to for photo in set(photos))
        news = f"{counted(len(files))} {'is' if len(files) == 1 else 'are'} now in {title(to)}."
        news += f" {counted(moved)} left {'its' if moved == 1 else 'their'} earlier card." * (moved > 0)
        if self.model:
            return self._update(news, {to: list(photos)}, **self._answer(files, to))
        waiting = self._waiting_without(photos)
        self._note(news=news, waiting=waiting | {to: [*waiting.get(to, []), *dict.fromkeys(photos)]})

    def _waiting_without(self, photos: Sequence[str]) -> dict[str, list[str]]:
        return {name: [each for each in own if each not in photos] for name, own in self.project.step.waiting.items()}

    def remove_photos(self, photos: Sequence[str]) -> None:
        held = _photos_on(self.cards)
        photos = [photo for photo in dict.fromkeys(photos) if photo in held]
        if not photos:
            raise InputError("Those photos are on no card.")
        news = f"Removed {counted(len(photos))}."
        if self.model:
            return self._update(news, forget=self._files(photos), keep_copies=True)
        self._note(news=news, waiting=self._waiting_without(photos))

    def rename(self, name: str, to: str) -> None:
        to, step = self._new_name(to, self._class(name, or_none=False)), self.project.step
        news, waiting = (
            f"Renamed {title(name)} to {title(to)}.",
            {to if n == name else n: p for n, p in step.waiting.items()},
        )
        if self.model and name in self.model.class_names:
            return self._update(news, rename={name: to})
        self._note(news=news, waiting=waiting)

    def remove_class(self, name: str) -> None:
        photos, news = self.cards[self._class(name, or_none=False)], f"Removed the class {title(name)}."
        if self.model and name in self.model.class_names:
            return self._update(
                news, remove=name, forget=self._files(filter(self.project.has, photos)), keep_copies=True
            )
        self._note(news=news, waiting={n: own for n, own in self.project.step.waiting.items() if n != name})

    def use_name(self, name: str) -> None:
        """A class without photos."""
        self._update(f"{title(name)} is now known by its name alone.", classes=self._class(name))

    @property
    def can_train(self) -> bool:
        """Names alone will do, where there are two to tell apart."""
        classes = [photos for name, photos in self.cards.items() if name]
        return not self.model and (any(classes) or len(classes) >= 2)

    def train(self) -> None:
        from ..fitting import fit

        cards = self.cards
        if not self.can_train:
            raise InputError("There is nothing to train. Add a class with some photos first.")
        photos = {name: self._files(own) for name, own in cards.items() if name and own}
        self.model = fit(
            photos or None,
            classes=[] if photos else [name for name in cards if name],
            outliers=self._files(cards[NONE]) or None,
            **self.loading,
        )
        copies = sum(map(len, cards.values())) - len(self.model.examples.photos)
        warnings = [f"{counted(copies)} looked the same as others, and count only once."] * (copies > 0)
        waiting = {name: list[str]() for name in cards if name and name not in self.model.class_names}
        news = "Trained. From now on it learns each change at once."
        self._commit(news=news, warnings=warnings, waiting=waiting, changed={})

    def _note(self, **changes: Any) -> None:
        """A step that leaves the model as it is."""
        self.finish_saving()
        self.project.commit(changed={}, **changes)

    def _commit(self, **changes: Any) -> None:
        try:
            self.project.commit(None if changes.get("unsaved") else self.model, **changes)
        except BaseException:  # such as a full disk. The page must not show what the project does not hold.
            self.reload()
            raise

    @property
    def trained(self) -> Any:
        if not self.model:
            raise InputError("There is no model yet. Add photos and train one under Teach.")
        return self.model

    def _update(self, news: str, unsaved: dict[str, list[str]] | None = None, **changes: Any) -> None:
        def update(model: Any) -> list[str]:
            old = model._adapter.fitted("Teaching")
            expected = _photos_on(self.cards).union(*(unsaved or {}).values())
            with keeping_share(model):
                by_class = model.update(**changes).by_class
            if model.head.policy.chosen:  # The update judged by the threshold's old number.
                by_class = class_changes(old, model._adapter.fitted("Teaching"), changes.get("rename", {}))
            warnings = [
                f"{title(each.name)} got worse: it gets {each.after} of {each.photos} of its own photos right, and "
                f"got {each.before} before."
                for each in by_class
                if each.is_worse
            ]
            merged = expected - _photos_on(self.cards)
            if unsaved and merged:
                warnings.append(f"The cards leave out {counted(len(merged))} that looked the same as another.")
            return warnings

        gone = [*changes.get("rename", ()), changes.get("remove")]
        self._change(news, update, gone, changes.get("rename"), unsaved)

    def _change(
        self, news: str, work: Callable[[Any], Any], gone: Sequence[Any] = (), renamed: Any = None, unsaved: Any = None
    ) -> None:
        self.finish_saving()
        model = self.trained
        cards = self.cards
        before = {photo: (renamed or {}).get(old, old) for photo, old in self.pool.decisions(model).items()}
        had_certificate = model._rule().certificate
        warnings = work(model) or []
        if had_certificate and not model._rule().certificate:
            warnings.append("The model's promise of how often its answers are right no longer holds.")
        after = self.pool.decisions(model)
        changed = {photo: old for photo, old in before.items() if old != after[photo]}
        if before:
            counts = f"{self._file_count(changed)} of {self._file_count(before)}"
            news += f" Photos under Review that are now decided otherwise: {counts}."
        # A class whose last photo was removed keeps its card.
        waiting = {name: list[str]() for name in cards if name and name not in (*model.class_names, *gone)}
        self._commit(news=news, warnings=warnings, waiting=waiting, unsaved=unsaved or {}, changed=changed)

    def set_threshold(self, value: float | None) -> None:
        """None goes back to the one that the photos give."""
        if value is None:
            return self._update("The strictness is automatic again.", tpr=self.trained.head.policy.tpr)
        if value != self.trained.threshold:
            self._change("Changed the strictness.", lambda model: model.set_threshold(value))

    def undo(self, step: int) -> None:
        last = self.project.step
        if step != last.number or len(self.project.steps) < 2:
            raise InputError("Something else has changed since, so nothing was undone. Look again.")
        steps = self.project.steps[:-1]
        if steps[-1].model != last.model or last.unsaved:
            self._go_to(steps)
        else:
            self.project.go_back(steps, damaged=[])

    def redo(self, step: int) -> None:
        if step != self.project.step.number:
            raise InputError("Something else has changed since, so nothing was redone. Look again.")
        self.finish_saving()
        last = self.project.step
        self.project.redo()
        if self.project.step.model != last.model or self.project.step.unsaved:
            try:
                self.reload()
            except BaseException:  # The page must not show what the project does not hold.
                self.project.go_back(self.project.steps[:-1], damaged=[])
                raise

    def review(self, photos: Sequence[str], names: Sequence[str] | None = None) -> None:
        """Add photos, with the `names` of their files, to those under review, and ask anew about them all."""
        if names is None:
            names = [self.project.file_names.get(photo, "") for photo in photos]
        if len(names) != len(photos):
            raise InputError("Each photo needs one file name.")
        files = self.pool.names
        earlier = sum(map(len, files.values()))
        for photo, name in zip(photos, names, strict=True):
            files[photo] = list(dict.fromkeys([*files.get(photo, []), name]))
        if not files:
            raise InputError("Choose some photos first.")
        pool = list(files)
        review = self.trained.review(self._files(pool))
        count = sum(map(len, files.values()))
        news = f"It sorted {counted(count)}"
        if earlier and photos:
            news += f" ({count - earlier} new, and {earlier} from before)"
        news += f", and asks about the {len(review)} that would teach it most." if review else ", and has no questions."
        rejected = None if photos else self.project.step.rejected_at_first
        if review.conditions_changed and rejected is None:
            decided = zip(pool, self.model.predict_embeddings(self.pool.features(self.model, pool)), strict=True)
            rejected = sum(len(files[photo]) for photo, each in decided if each.is_ood)
        questions = [pool[question.index] for question in review]
        self._note(news=news, pool=pool, pool_names=files, questions=questions, rejected_at_first=rejected)
        if rejected_for_conditions(self.model.head.signs(self.pool.features(self.model, pool))):
            warn(ADVICE)

    def clear_review(self) -> None:
        news = f"Took {counted(self._file_count(self.project.step.pool))} out of Review. Your answers stay."
        self._note(news=news, pool=[], pool_names={}, questions=[], rejected_at_first=None)

    def _file_count(self, photos: Iterable[str]) -> int:
        names = self.pool.names
        return sum(len(names[photo]) for photo in photos)

    def save(self, folder: str, overwrite: bool = False) -> str:
        if not folder.strip():
            raise InputError("Name the folder first.")
        path = Path(folder.strip()).expanduser().absolute()
        if path.resolve().is_relative_to(self.project.folder.resolve()):
            raise InputError("Choose a folder outside the project.")
        with locked(path):
            if holds_model(path) and not overwrite:
                raise InputError("That folder already holds a model. Choose another, or tick the box to replace it.")
            if holds_model(path) and self._was_changed_elsewhere(home_of(path)):
                raise InputError(
                    "The model in that folder may have changed since this project last used it, and that work would "
                    "be lost. Nothing was saved. Choose another folder."
                )
            self.trained.save_pretrained(path)
            self.project.note_stamp(home_of(path), stamp_of(path))
        return f"Saved the model in {path}"

    def _was_changed_elsewhere(self, folder: Path) -> bool:
        """The project remembers this, since a model that is loaded again, as by Undo, knows only the project's copy."""
        project, stamp = self.project, stamp_of(folder)
        if str(folder) in project.stamps:
            return stamp != project.stamps[str(folder)]
        # An earlier release noted no stamp. Nothing is lost only if the project holds that very model.
        is_origin = project.origin is not None and home_of(Path(project.origin)) == folder
        return is_origin and all(stamp != project.models.stamp(name) for name in project.models.made)

    def archive(self) -> bytes:
        with TemporaryDirectory() as scratch:
            folder = Path(scratch, "model")
            self.trained.save_pretrained(folder, with_examples=False)
            return Path(shutil.make_archive(str(folder), "zip", scratch, folder.name)).read_bytes()

    def push(self, repo: str, private: bool = True) -> str:
        if not repo.strip():
            raise InputError("Name the model first, as user/name.")
        return f"Uploaded to {self.trained.push_to_hub(repo.strip(), private=private or None).repo_url}"
