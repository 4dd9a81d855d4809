"""What a user can tell a few-shot model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ..data.labels import checked_class_names, own_spelling
from ..detection.detector import Detector
from ..detection.thresholds import check_tpr
from ..errors import InputError, check_range
from ..images.sources import Images, image_sources
from .answers import Answers, answered_photos
from .change import Change
from .estimator import FewShotEstimator
from .head import FewShotHead
from .update import Update
from .words import MAX_WORDS, clean_words

if TYPE_CHECKING:
    from ..data.loading import Data


class FewShotDetector(Detector[FewShotHead]):
    if TYPE_CHECKING:

        @property
        def estimator(self) -> FewShotEstimator: ...

    @property
    def mined_words(self) -> list[str]:
        """The look-alike words that count against an image, those closest to a class first."""
        return list(self.head.mined.words)

    def add_negatives(self, words: Sequence[str]) -> None:
        """Teach a trained model words for things to reject: the same as `update(negatives=words)`.

        Args:
            words: Words or phrases.

        Raises:
            InputError: The model is untrained, or a word is too long.
        """
        if self.estimator.examples().training is None:
            raise InputError("Train the model before adding negative words, or give them to the trainer as negatives.")
        self.update(negatives=words)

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
    ) -> Change:
        """Change this model in place, and fit it again. The default score then decides each given photo as answered.

        It needs none of the photos that the model was trained on, and also starts a model that has had no training.

        Args:
            add: Photos of known or new classes: anything that `load_images` reads, or `{class: photos}`.
            unknown: Photos to reject, as `predict` takes them.
            remove: Classes to retire. Their photos and names become things to reject.
            answers: A sheet from `review`, filled in.
            classes: New classes by name alone.
            readable_names: What the text encoder reads for a class, new or known, by class name.
            negatives: Words for things to reject.
            veto: Mined or negative words to strike out.
            words: How many look-alike words to try for the new classes. By default 24 a class.
            tpr: The share of known photos to accept. By default, the threshold is set as it was before.
            skip_unreadable: Pass over corrupt images, instead of stopping.
            rename: New names, as `{old: new}`. The other arguments then use the new ones.
            forget: Photos to drop, with their copies, as if they had never been given.

        Returns:
            Classes, threshold and decisions, before and after.

        Raises:
            InputError: The input is at fault, and the model is as it was.
        """
        if tpr is not None:
            check_tpr(tpr)
        check_range("words", words or 0, 0, MAX_WORDS)
        if self.head.patch_score:
            raise InputError(
                "This model cannot be updated. Its score needs the image patches of its photos, and those are not "
                "saved. Train a new model on the old and the new photos together."
            )
        update = Update(self.estimator)
        update.rename(rename or {})
        known, declared = list(update.examples.classes), []
        for name in _as_list(classes):
            declared.append(own_spelling(checked_class_names([name])[0], known))
            known += [declared[-1]] * (declared[-1] not in known)
        photos = answered_photos(add, unknown, answers, known)
        named = [*(name for _, name in photos if name is not None), *declared]
        retired = update.plan_classes(named, _as_list(remove), readable_names or {})
        typed = clean_words(negatives, self.backbone) if negatives else []
        self.estimator.check_texts([], typed)

        embedder, to_forget = self.embedder(), [] if forget is None else image_sources(forget)
        given = Answers.of(photos, embedder, skip_unreadable)
        # A new class whose photos were all left out is no class.
        named = [*(name for name in given.labels if name is not None), *declared]
        if to_forget:
            update.forget(Answers.of([(photo, None) for photo in to_forget], embedder, skip_unreadable), named)
        update.set_classes(named, declared, retired)
        update.learn(given)
        update.set_words(typed, _as_list(veto), words)
        update.spare_new_classes(given)
        return update.apply(given, tpr)

    def forget_held_out(self) -> None:
        """Drop the held-out photos' features, as before sharing. Decisions stay; an update then has no guarantee."""
        head = self.head
        self.estimator.set_examples(head.examples.without_calibration(head.thresholds))


def _as_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
