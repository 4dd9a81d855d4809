"""All that a model was shown, as one value. It is private to its owner: no decision reads it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .support import ID_LIKE_SCORES, PromptScores, SupportSet, Words
from .weights import TERMS, check_terms, terms_of_photos

UNKNOWN = -1


class Role(StrEnum):
    SUPPORT = "support"
    """It is learned: as a shot if its label is a class, and otherwise as an outlier."""
    CALIBRATION = "calibration"
    """It only sets the thresholds."""
    COPY = "copy"
    """Of a support photo. It is decided as answered, but does not count a second time."""


@dataclass(frozen=True, eq=False)
class Photo:
    features: Tensor  # [F]
    label: str | None
    """A class, a class that was retired, or None for unknown."""
    digest: str = ""
    role: Role = Role.SUPPORT
    answered: bool = False
    """The owner has answered for this very photo, so it is decided that way."""
    guides_words: bool = False
    """It is one of its class's first photos, which led the search for look-alike words."""
    resembles: str | None = None
    """Of an unknown photo: a class that came later, and that it must not count against."""
    original: str = ""
    """Of a copy: the digest of the photo that counts for it."""
    confirmed: bool = False
    """The owner answered for it when the model already held it, so its label is no longer doubted."""


@dataclass(frozen=True)
class WordSearch:
    """One search for look-alike words. It is repeated when a photo or a name that led it is gone."""

    classes: tuple[str, ...]
    count: int | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Examples:
    """Texts are unit-length embeddings. Nothing here is fitted: `fit_head` does that."""

    scale: float
    parts: dict[str, tuple[int, int]]
    """Where each part of a photo's features starts and stops."""
    terms: Sequence[str] | None
    """Those that a fit may weigh. With None, the learned prompts decide alone, as in the paper."""
    null_prompt: Tensor  # [D], a prompt without content

    classes: tuple[str, ...]
    zero_shot: Tensor  # [K, D], each name in the usual template
    names: Tensor  # [K, D], that averaged with the bare name
    prompts: Tensor  # [K + C, D], learned
    method: PromptScores = ID_LIKE_SCORES
    """That learned them. It is code, so a saved model holds only its name."""
    declared: tuple[str, ...] = ()
    """Classes that were given by name, and so remain when their last photo is forgotten."""

    negatives: Words
    named_by: Mapping[str, str] = field(default_factory=dict)
    """Negative words that name a class. Each counts only while its class is retired or gone."""
    candidates: Words
    """What the searches found. A fit drops those that are vetoed, or describe a class."""
    searches: tuple[WordSearch, ...] = ()
    vetoed: tuple[str, ...] = ()

    photos: tuple[Photo, ...] = ()
    calibration_is_labelled: bool = True
    """After `calibrate`, the known photos' labels are the model's own guesses."""
    calibration_is_random: bool = True
    """No longer once some photos were taken out for how they were decided."""

    training: Mapping[str, Any] | None = None
    """The data and settings of the run, for the card."""

    def __post_init__(self) -> None:
        if self.terms is not None:
            check_terms(self.terms, self.parts)

    @property
    def width(self) -> int:
        """F"""
        return max(stop for _, stop in self.parts.values())

    @cached_property
    def class_ids(self) -> dict[str | None, int]:
        return {name: label for label, name in enumerate(self.classes)}

    def features_of(self, photos: Sequence[Photo]) -> Tensor:
        """[photos, F]"""
        return torch.stack([photo.features for photo in photos]) if photos else torch.zeros(0, self.width)

    def embeddings_of(self, photos: Sequence[Photo]) -> Tensor:
        """[photos, D]: the start of those rows, without copying the rest."""
        size = len(self.null_prompt)
        return torch.stack([photo.features[:size] for photo in photos]) if photos else torch.zeros(0, size)

    def labels_of(self, photos: Sequence[Photo]) -> Tensor:
        return torch.tensor([self.class_ids.get(photo.label, UNKNOWN) for photo in photos], dtype=torch.long)

    def _is_unknown(self, photo: Photo) -> bool:
        return photo.label is None and photo.resembles not in self.class_ids

    def _of_retired_class(self, photo: Photo) -> bool:
        is_guess = photo.role is Role.CALIBRATION and not self.calibration_is_labelled
        return photo.label is not None and photo.label not in self.class_ids and not is_guess

    @cached_property
    def shots(self) -> list[Photo]:
        return [photo for photo in self.photos if photo.role is Role.SUPPORT and photo.label in self.class_ids]

    @cached_property
    def outliers(self) -> list[Photo]:
        return [photo for photo in self.photos if photo.role is Role.SUPPORT and self._is_unknown(photo)]

    @cached_property
    def retired(self) -> list[Photo]:
        """The photos of classes that were retired."""
        return list(filter(self._of_retired_class, self.photos))

    @cached_property
    def retired_means(self) -> dict[str, Tensor]:
        """[D] each. A retired class counts as one outlier, so that the model need not hold its photos."""
        by_class: dict[str, list[Photo]] = {}
        for photo in self.retired:
            if photo.role is not Role.COPY:
                by_class.setdefault(str(photo.label), []).append(photo)
        return {name: normalize(self.embeddings_of(own).mean(0), dim=0) for name, own in by_class.items()}

    @cached_property
    def answered(self) -> list[Photo]:
        """Those that must be decided as their label says. To retire a class is to answer for its photos."""
        return [photo for photo in self.photos if photo.answered or self._of_retired_class(photo)]

    @cached_property
    def learned(self) -> list[Photo]:
        """Every photo but the calibration sets."""
        answered = set(self.answered)
        return [photo for photo in self.photos if photo.role is not Role.CALIBRATION or photo in answered]

    @cached_property
    def calibration(self) -> list[Photo]:
        """The calibration set of known photos."""
        return [photo for photo in self.photos if photo.role is Role.CALIBRATION and photo.label in self.class_ids]

    @cached_property
    def unknown_calibration(self) -> list[Photo]:
        return [photo for photo in self.photos if photo.role is Role.CALIBRATION and self._is_unknown(photo)]

    @cached_property
    def active_negatives(self) -> Words:
        words = enumerate(self.negatives.words)
        return self.negatives.at(row for row, word in words if self.named_by.get(word) not in self.class_ids)

    @property
    def calibration_is_fair(self) -> bool:
        """Whether it is a random sample. Retiring a class by guessed labels takes out some photos of other classes."""
        labels = {photo.label for photo in self.photos if photo.role is Role.CALIBRATION}
        return self.calibration_is_random and (self.calibration_is_labelled or labels <= {None, *self.classes})

    @cached_property
    def support(self) -> SupportSet:
        """With every candidate word."""
        return SupportSet(
            scale=self.scale,
            parts=self.parts,
            names=self.names,
            null_prompt=self.null_prompt,
            prompts=self.prompts,
            method=self.method,
            mined=self.candidates.embeddings,
            negatives=self.active_negatives.embeddings,
            shots=self.features_of(self.shots),
            shot_labels=self.labels_of(self.shots),
            outliers=torch.cat(
                [self.embeddings_of(self.outliers), *(mean[None] for mean in self.retired_means.values())]
            ),
        )

    def changed(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def has_evidence_of(self, other: "Examples") -> bool:
        """Whether the same terms would be fitted to both."""
        same_terms = (self.terms and list(self.terms)) == (other.terms and list(other.terms))
        return same_terms and self.vetoed == other.vetoed and self.support == other.support

    def has_photos_of(self, other: "Examples") -> bool:
        """Whether each photo plays the same part in both, whatever the classes are called."""
        return self._parts_played() == other._parts_played()

    def _parts_played(self) -> list[Any]:
        photos = [(p.digest, p.role, p.answered, self.class_ids.get(p.label), self._is_unknown(p)) for p in self.photos]
        return [self.calibration_is_labelled, self.calibration_is_fair, *photos]

    def without_unused_parts(self) -> Self:
        """Without the parts of the features that no term reads. They come last in a row."""
        names = zip(self.parts, terms_of_photos(self.parts), strict=True)
        parts = {part: self.parts[part] for part, term in names if term in TERMS}
        return self if parts == self.parts else replace(self, parts=parts).with_photos(self.photos)

    def with_photos(self, photos: Iterable[Photo], **changes: Any) -> Self:
        """In place of those that it has. A copy whose original is gone takes its place."""
        photos = list(self._fitted_to(self.width, photos))
        originals = {(photo.digest, photo.label): photo.digest for photo in photos if photo.role is Role.SUPPORT}
        for row, photo in enumerate(photos):
            if photo.role is Role.COPY and photo.original:
                original = originals.setdefault((photo.original, photo.label), photo.digest)
                originals[photo.digest, photo.label] = original
                counts = original == photo.digest
                photos[row] = (
                    replace(photo, role=Role.SUPPORT, original="") if counts else replace(photo, original=original)
                )
        return self.changed(photos=tuple(photos), **changes)

    @staticmethod
    def _fitted_to(width: int, photos: Iterable[Photo]) -> tuple[Photo, ...]:
        """Rows may have more parts than the model reads, or fewer: outliers need the last layer alone."""

        def resized(features: Tensor) -> Tensor:
            return torch.nn.functional.pad(features, (0, width - len(features)))

        return tuple(p if len(p.features) == width else replace(p, features=resized(p.features)) for p in photos)

    def trained_on(self, photos: Sequence[Photo], parts: dict[str, tuple[int, int]], **changes: Any) -> Self:
        """With a new run's photos in place of the last one's. Answers, outliers and retired classes stay."""
        # Shots must all have the same parts, and earlier answers may lack some. A retired class may return.
        if any(photo.label is not None for photo in self.answered) and len(self.parts) < len(parts):
            parts = self.parts
        return replace(self, parts=parts).with_photos(
            [*photos, *self.answered], calibration_is_labelled=True, **changes
        )

    def with_class_texts(
        self, classes: Sequence[str], zero_shot: Tensor, names: Tensor, prompts: Tensor, declared: Collection[str] = ()
    ) -> Self:
        """Add classes, or give known ones other texts. The tensors are [len(classes), D]."""
        every = tuple(dict.fromkeys([*self.classes, *classes]))
        count, given = len(self.classes), {name: len(self.classes) + row for row, name in enumerate(classes)}
        rows = [given.get(name, row) for row, name in enumerate(every)]
        return self.changed(
            classes=every,
            zero_shot=torch.cat([self.zero_shot, zero_shot])[rows],
            names=torch.cat([self.names, names])[rows],
            prompts=torch.cat([torch.cat([self.prompts[:count], prompts])[rows], self.prompts[count:]]),
            declared=tuple(dict.fromkeys([*self.declared, *declared])),
        )

    def without_classes(self, gone: Collection[str]) -> Self:
        """Their photos stay, and become things to reject."""
        rows = [row for row, name in enumerate(self.classes) if name not in gone]
        return self.changed(
            classes=tuple(self.classes[row] for row in rows),
            zero_shot=self.zero_shot[rows],
            names=self.names[rows],
            prompts=torch.cat([self.prompts[rows], self.prompts[len(self.classes) :]]),
            declared=tuple(name for name in self.declared if name not in gone),
        )

    def renamed(self, new_names: Mapping[str, str]) -> Self:
        """The labels alone, so no score changes."""

        def new(name: Any) -> Any:
            return new_names.get(name, name)

        return replace(
            self,
            classes=tuple(map(new, self.classes)),
            declared=tuple(map(new, self.declared)),
            named_by={word: new(name) for word, name in self.named_by.items()},
            photos=tuple(replace(p, label=new(p.label), resembles=new(p.resembles)) for p in self.photos),
            searches=tuple(replace(search, classes=tuple(map(new, search.classes))) for search in self.searches),
        )

    def calibrated_on(self, photos: Sequence[Photo]) -> Self:
        """With another calibration set, whose known photos have guessed labels."""
        # A retired class's calibration photos are evidence by now, and stay so.
        kept = [
            replace(photo, role=Role.SUPPORT) if photo.role is Role.CALIBRATION else photo
            for photo in self.photos
            if photo.role is not Role.CALIBRATION or self._of_retired_class(photo)
        ]
        return replace(
            self,
            photos=self._fitted_to(self.width, [*kept, *photos]),
            calibration_is_labelled=False,
            calibration_is_random=True,
        )

    def without_calibration(self) -> Self:
        kept = tuple(photo for photo in self.photos if photo.role is not Role.CALIBRATION)
        return replace(self, photos=kept).calibrated_on([])
