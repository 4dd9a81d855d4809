"""What a few-shot model can tell of its photos, where it has its examples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from ..detection.explanation import Against, Nearest
from ..detection.head import Head
from ..detection.memory import HeldOut, Memory
from ..embedding.cache import recall_path
from ..embedding.copies import Identities
from .examples import Examples, Photo
from .support import class_width


def identities_of(photos: Sequence[Photo], examples: Examples) -> Identities:
    return Identities.recalled([photo.digest for photo in photos], examples.embeddings_of(photos))


@dataclass(frozen=True, kw_only=True)
class ExampleMemory(Memory):
    examples: Examples

    @classmethod
    def of(cls, head: Head, examples: Examples) -> Self:
        return cls(head, {photo.digest for photo in examples.learned}, examples=examples)

    def _learned(self) -> Identities:
        return identities_of(self.examples.learned, self.examples)

    def _every_photo(self) -> Identities:
        return identities_of(self.examples.photos, self.examples)

    def _nearest(self, features: Tensor, rows: Tensor) -> tuple[float, int]:
        cosine, row = (self.head.embeddings(rows) @ self.head.embeddings(features)[0]).max(0)
        return float(cosine), int(row)

    def nearest_shot(self, features: Tensor) -> Nearest | None:
        if not self.examples.shots:
            return None
        cosine, row = self._nearest(features, self.examples.support.shots)
        shot = self.examples.shots[row]
        return Nearest(str(shot.label), cosine, recall_path(shot.digest))

    def named(self, against: Against | None, features: Tensor) -> Against | None:
        if against is None or against.kind != "outlier":
            return against
        rejected = [photo for photo in self.examples.learned if photo.label not in self.examples.class_ids]
        if not rejected:
            return against
        row = self._nearest(features, self.examples.embeddings_of(rejected))[1]
        retired = rejected[row].label
        without_path = f"of the retired class {retired}" if retired else f"number {row + 1}"
        return replace(against, name=recall_path(rejected[row].digest) or without_path)

    def held_out(self) -> HeldOut:
        photos = [photo for photo in self.examples.calibration if not photo.answered]
        return HeldOut(self.examples.features_of(photos), [photo.digest for photo in photos])

    def known_scores(self, name: str) -> tuple[float, float]:
        photos = self.examples.calibration or self.examples.shots
        if self.head.is_standardised(name) or len(photos) < 2 or name not in self.head.scores():
            return super().known_scores(name)
        scores = self.head.score(self.examples.features_of(photos), name)
        return float(scores.median()), max(1e-9, float(scores.quantile(0.84) - scores.quantile(0.16)) / 2)

    @property
    def _known(self) -> list[Photo]:
        return [*self.examples.shots, *self.examples.calibration]

    def class_width(self) -> float:
        return class_width(self.examples.embeddings_of(self._known), self.examples.labels_of(self._known))

    def group_width(self) -> float:
        points = self.head.similarity_space(self.examples.features_of(self._known))
        return class_width(points, self.examples.labels_of(self._known))
