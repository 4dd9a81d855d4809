"""What a user can tell a few-shot model."""

import math
import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..analysis.calibration import NewPhotos
from ..analysis.detector import MeasurableDetector
from ..data.labels import checked_class_names, own_spelling
from ..data.sampling import MAX_HELD_OUT
from ..detection.memory import Memory
from ..detection.policy import ThresholdPolicy
from ..detection.thresholds import check_tpr
from ..embedding.copies import remember_sketches
from ..errors import InputError, check_range
from ..images.sources import Images, image_sources
from .adapter import Adapter
from .answers import Answers, answered_photos
from .change import Change
from .disclosure import disclosure
from .examples import Examples, Photo, Role
from .fit import Fitted, fit_head, rejecting_retired
from .head import FewShotHead
from .memory import ExampleMemory
from .suspects import Suspects, by_digest, find_suspects
from .update import Update
from .words import MAX_WORDS, clean_words

if TYPE_CHECKING:
    from ..data.loading import Data


class FewShotDetector(MeasurableDetector[FewShotHead]):
    @property
    @abstractmethod
    def _adapter(self) -> Adapter: ...

    @property
    def _head(self) -> FewShotHead | None:
        return self._adapter.head

    def _set_head(self, head: FewShotHead) -> None:
        self._adapter.head = head

    def _current_head(self, distributed: bool = False) -> FewShotHead:
        return self._adapter.current_head(distributed)

    @property
    def examples(self) -> Examples:
        """Every photo's features, with the answers. A model that was shared alone has none, and raises `InputError`."""
        return self._adapter.fitted("This").examples

    @property
    def has_examples(self) -> bool:
        """Whether the model came with its examples, which `update` needs."""
        return self._adapter.examples is not None

    @property
    def _memory(self) -> Memory:
        return ExampleMemory.of(self.head, self.examples) if self.has_examples else Memory(self.head)

    @property
    def mined_words(self) -> list[str]:
        """The look-alike words that count against an image, those closest to a class first."""
        return list(self._head.mined_words) if self._head else []

    def _disclosure(self) -> list[str]:
        return disclosure(self._current_head())

    def _hold_out(self, known: NewPhotos, unknown: NewPhotos | None, policy: ThresholdPolicy) -> None:
        if not self.has_examples:
            return
        earlier = self._adapter.fitted("`calibrate`")
        photos = []
        for new in filter(None, (known, unknown)):
            # Beyond this many, the thresholds are set on all, and a later change sets them on an even sample.
            rows = slice(None, None, math.ceil(len(new.features) / MAX_HELD_OUT))
            features, digests = new.features[rows], new.digests[rows]
            guesses = self.head.predict(features).labels
            labels = [self.class_names[guess] if new is known else None for guess in guesses]
            photos += [Photo(*each, Role.CALIBRATION) for each in zip(features, labels, digests, strict=True)]
            remember_sketches(digests, new.sketches[rows])
        self._adapter.take(fit_head(earlier.examples.calibrated_on(photos), policy, earlier))

    def _choose_threshold(self, value: float, score: str) -> None:
        super()._choose_threshold(value, score)
        if self.has_examples:
            self._set_head(rejecting_retired(self.head, self.examples))

    def _classes_without(self, guesses: Sequence[int]) -> list[str]:
        covered = set(guesses)
        return [name for label, name in enumerate(self.class_names) if label not in covered]

    def _look_alike_scores(self, score: str) -> np.ndarray:
        # With one class removed, two must be left to contrast.
        if not self.has_examples or not self.head.is_standardised(score) or np.count_nonzero(self.head.counts) < 3:
            return super()._look_alike_scores(score)
        return self._adapter.fitted("`calibrate`").validated().as_look_alike.numpy()

    def update(
        self,
        add: "Data | Mapping[str, Images] | None" = None,
        unknown: Images | None = None,
        remove: str | Sequence[str] = (),
        *,
        answers: str | os.PathLike[str] | None = None,
        classes: str | Sequence[str] = (),
        readable_names: Mapping[str, str] | None = None,
        negatives: str | Sequence[str] = (),
        veto: str | Sequence[str] = (),
        words: int | None = None,
        tpr: float | None = None,
        skip_unreadable: bool = False,
        rename: Mapping[str, str] | None = None,
        forget: Images | None = None,
        keep_copies: bool = False,
    ) -> Change:
        """Change this model in place, and fit it again. The default score then decides each given photo as answered.

        It needs the model's examples, but none of its photos. It also starts a model that has had no training.

        Args:
            add: Photos of known or new classes: anything that `load_images` reads, or `{class: photos}`.
            unknown: Photos to reject, as `predict` takes them.
            remove: Classes to retire. Their photos and names become things to reject.
            answers: A sheet from `review`, filled in.
            classes: New classes by name alone.
            readable_names: What the text encoder reads for a class, new or known, by class name.
            negatives: Words for things to reject.
            veto: Mined or negative words to strike out.
            words: How many look-alike words to try for the new classes. By default 16 a class.
            tpr: The share of known photos to accept. By default, the threshold is set as it was before.
            skip_unreadable: Pass over corrupt images, instead of stopping.
            rename: New names, as `{old: new}`. The other arguments then use the new ones.
            forget: Photos to drop, with their copies, as if they had never been given.
            keep_copies: Forget only those very files, and keep their copies.

        Returns:
            Classes, threshold and decisions, before and after.

        Raises:
            InputError: The input is at fault, or the examples are missing, and the model is as it was.
        """
        if tpr is not None:
            check_tpr(tpr)
        if keep_copies and forget is None:
            raise InputError("keep_copies is for the photos that you give as forget. Give some, or leave it out.")
        check_range("words", words or 0, 0, MAX_WORDS)
        if self._current_head().patch_score:
            raise InputError(
                "This model cannot be updated. Its score needs the image patches of its photos, and those are not "
                "saved. Train a new model on the old and the new photos together."
            )
        update = Update(self._adapter)
        update.rename(rename or {})
        known = list(update.examples.classes)
        declared = []
        for name in _as_list(classes):
            declared.append(own_spelling(checked_class_names([name])[0], known))
            if declared[-1] not in known:
                known.append(declared[-1])
        photos = answered_photos(add, unknown, answers, known)
        named = [*(name for _, name in photos if name is not None), *declared]
        retired = update.plan_classes(named, _as_list(remove), readable_names or {})
        typed = clean_words(negatives, self.backbone) if negatives else []
        self._adapter.check_texts([], typed)

        embedder = self.embedder()
        to_forget = [] if forget is None else image_sources(forget)
        given = Answers.of(photos, embedder, skip_unreadable)
        # A new class whose photos were all left out is no class.
        named = [*(name for name in given.labels if name is not None), *declared]
        if to_forget:
            if keep_copies:
                update.forget_files(to_forget, named)
            else:
                update.forget(Answers.of([(photo, None) for photo in to_forget], embedder, skip_unreadable), named)
        update.set_classes(named, declared, retired)
        update.learn(given)
        update.set_words(typed, _as_list(veto), words)
        update.spare_new_classes(given)
        return update.apply(given, tpr)

    def suspects(self, photos: Images | None = None) -> Suspects:
        """The shots and held-out photos that seem to be in the wrong class, or of no class.

        It needs the model's examples, and encodes nothing. Give the right answers to `update`. A photo that you have
        answered for in this way is not listed again.

        Args:
            photos: The training photos, if they were moved or are no files. They only serve to fill in `image`.

        Returns:
            The doubtful photos, worst first. Its `save` writes a sheet for `update(answers=...)`.

        Raises:
            InputError: The model came without its examples.
        """
        self._current_head()
        examples = self._adapter.fitted("`suspects`").examples
        return find_suspects(examples, {} if photos is None else by_digest(image_sources(photos)))

    def forget_held_out(self) -> None:
        """Drop the held-out photos from the examples. Decisions stay; an update then has no guarantee."""
        head = self._current_head()
        if self.has_examples:
            self._adapter.take(Fitted(head, self.examples.without_calibration()))


def _as_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
