"""What a detector said about each image of an evaluation, and how that falls by class and by folder."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from ..detection.explanation import Attention
from ..detection.prediction import Prediction
from ..detection.rule import Rule
from ..detection.thresholds import Threshold
from ..embedding.image_set import ImageSet
from ..images.decoding import source_path
from ..metrics.bootstrap import share_interval
from ..metrics.selective import risk_coverage_curve


def share_of(name: str, hits: np.ndarray | None, rows: Any = slice(None)) -> dict[str, Any]:
    """The share under `name`, and its interval beside it. Both are None where there is nothing to count."""
    if hits is None or not len(hits := hits[rows]):
        return {name: None, f"{name}_interval": None}
    return {name: float(hits.mean()), f"{name}_interval": share_interval(hits)}


@dataclass
class ScoredSet:
    images: ImageSet
    predicted: np.ndarray
    confidence: np.ndarray
    scores: dict[str, np.ndarray]
    attention: Callable[[int], Attention | None] = field(default=lambda _: None, repr=False)
    """Of a row."""
    trained_on: int = 0
    calibrated_on: int = 0
    unchecked: int = 0
    """The model's own photos whose copies cannot be recognised on this machine."""
    left_out: int = 0
    """Photos that were given, but are not among the rows because they were trained on."""

    @property
    def correct(self) -> np.ndarray | None:
        return None if self.images.labels is None else self.predicted == self.images.labels


@dataclass(repr=False)
class ScoredSets:
    class_names: Sequence[str]
    score: str
    thresholds: Mapping[str, Threshold]
    training: Mapping[str, Any] | None
    groups: Mapping[str, Sequence[int]]
    known: ScoredSet
    unknown: Mapping[str, ScoredSet]
    model_name: str = "The model"
    """What the report calls it."""
    shifted: Mapping[str, ScoredSet] = field(default_factory=dict)
    """Photos of the known classes from other conditions."""

    @property
    def threshold(self) -> Threshold | None:
        return self.thresholds.get(self.score)

    @property
    def untested(self) -> list[str]:
        """The sets that hold nothing but training photos."""
        sets = (self.known, *self.shifted.values(), *self.unknown.values())
        return [each.images.name for each in sets if each.trained_on > each.left_out]

    def _accepted(self, scored: ScoredSet, score: str | None = None) -> np.ndarray | None:
        threshold = self.thresholds.get(score := self.score if score is None else score)
        return scored.scores[score] >= threshold.value if threshold else None

    def _actions(self, scored: ScoredSet) -> np.ndarray:
        if self.threshold is None:
            return np.full(len(scored.predicted), None)
        rule = Rule(self.score, self.threshold.value, self.threshold.certificate)
        rows = zip(scored.confidence.tolist(), scored.scores[self.score].tolist(), strict=True)
        return np.array([rule.action(Prediction("", *row, rule.is_ood(row[1]))) for row in rows])

    def _classes(self) -> list[dict[str, Any]]:
        """Worst first: by the share of a class's photos that is both accepted and labelled rightly."""
        labels, correct, size = self.known.images.labels, self.known.correct, len(self.class_names)
        if labels is None or correct is None:
            return []
        photos, accepted = np.bincount(labels, minlength=size), self._accepted(self.known)
        both = np.bincount(labels, correct if accepted is None else correct & accepted, size) / photos.clip(min=1)
        intruders = {
            name: np.bincount(each.predicted[self._accepted(each)], minlength=size)
            for name, each in (self.unknown.items() if self.threshold else ())
        }
        return [
            {"name": self.class_names[k], "images": int(photos[k])}
            | share_of("accuracy", correct, labels == k)
            | share_of("accepted", accepted, labels == k)
            | {"ood_accepted_as_it": {name: int(counts[k]) for name, counts in intruders.items()}}
            for k in np.lexsort((both, photos == 0))
        ]

    def _folders(self, scored: ScoredSet) -> list[dict[str, Any]]:
        """The first level of folders in which the set's files differ, most accepted first."""
        paths = [Path(os.path.abspath(path)).parent.parts for path in map(source_path, scored.images.sources) if path]
        if len(paths) < len(scored.predicted) or len(set(paths)) < 2:
            return []
        shared = takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))
        depth, accepted = len(list(shared)), self._accepted(scored)
        names, folder = np.unique([(*parts, ".")[depth] for parts in paths], return_inverse=True)
        rows: list[dict[str, Any]] = [
            {"name": name, "images": int((folder == k).sum())}
            | share_of("accepted", accepted, folder == k)
            | {"closest_class": self.class_names[int(np.bincount(scored.predicted[folder == k]).argmax())]}
            for k, name in enumerate(names.tolist())
        ]
        return sorted(rows, key=lambda row: -(row["accepted"] or 0))

    def risk_coverage(self, unknown: ScoredSet, score: str) -> tuple[np.ndarray, np.ndarray]:
        """Over both sets together. An accepted image is an error if it is OOD, or ID and given the wrong class.

        Args:
            unknown: One of the sets in `unknown`.
            score: By name.

        Returns:
            The coverages, and the risk at each.
        """
        correct = np.ones(len(self.known.predicted), bool) if self.known.correct is None else self.known.correct
        scores = np.concatenate([self.known.scores[score], unknown.scores[score]])
        return risk_coverage_curve(scores, np.concatenate([correct, np.zeros(len(unknown.predicted), bool)]))
