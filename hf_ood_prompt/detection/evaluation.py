"""A detector measured on one ID set and any number of OOD sets."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..embedding.image_set import ImageSet
from ..images.decoding import source_name
from ..images.sources import Images
from ..metrics import detection_metrics
from ..metrics.bootstrap import detection_intervals, share_interval
from ..metrics.selective import risk_coverage_curve
from ..text import printable
from .explanation import Attention
from .own_scores import FRAME_COLUMNS
from .summary import summary_text
from .thresholds import Threshold

if TYPE_CHECKING:
    from pandas import DataFrame

SUMMARY_VERSION = 1
COVERAGES = (0.25, 0.5, 0.75, 1.0)


@dataclass
class ScoredSet:
    images: ImageSet
    predicted: np.ndarray
    scores: dict[str, np.ndarray]
    attention: Callable[[int], Attention | None] = field(default=lambda _: None, repr=False)
    """Of a row."""

    @property
    def correct(self) -> np.ndarray | None:
        return None if self.images.labels is None else self.predicted == self.images.labels


@dataclass
class Evaluation:
    """Each image's scores and predicted class. `score` names the one that decides; the others are for comparison."""

    class_names: Sequence[str]
    score: str
    thresholds: Mapping[str, Threshold]
    training: Mapping[str, Any] | None
    groups: Mapping[str, Sequence[int]]
    known: ScoredSet
    unknown: Mapping[str, ScoredSet]

    def __str__(self) -> str:
        return summary_text(self.summary())

    def __repr__(self) -> str:
        figures = {name: value for name, value in self.flat_metrics().items() if name.endswith(("accuracy", "_auroc"))}
        shown = "".join(f", {printable(name)}={value:.3f}" for name, value in list(figures.items())[:5])
        return f"Evaluation(score={self.score!r}, images={len(self.known.predicted)}{shown})"

    def _repr_html_(self) -> str:
        from .report import notebook_html

        return notebook_html(self)

    def to_pandas(self) -> "DataFrame":
        """Each image's scores.

        Returns:
            A row an image, with `set`, `path`, `known` (whether it is of the ID set), its true `label` where that is
            given, the `predicted` class, whether it is `accepted`, and a column for each score.
        """
        from pandas import DataFrame, concat

        names, cut = np.array(self.class_names, object), self.threshold

        def frame(scored: ScoredSet) -> DataFrame:
            images = scored.images
            columns = (
                images.name,
                [source_name(source) for source in images.sources],
                scored is self.known,
                None if images.labels is None else names[images.labels],
                names[scored.predicted],
                None if cut is None else scored.scores[self.score] >= cut.value,
            )
            return DataFrame(dict(zip(FRAME_COLUMNS, columns, strict=True)) | scored.scores)

        return concat(map(frame, [self.known, *self.unknown.values()]), ignore_index=True)

    def flat_metrics(self) -> dict[str, float]:
        """Accuracy, and the model's own metrics on each OOD set, for a training log."""
        flat = {} if self.accuracy is None else {"accuracy": self.accuracy}
        for name, unknown in self.unknown.items():
            metrics = detection_metrics(self.known.scores[self.score], unknown.scores[self.score])
            flat |= {f"{name}_{metric}": value for metric, value in metrics.items()}
        return flat

    @property
    def accuracy(self) -> float | None:
        correct = self.known.correct
        return None if correct is None else float(correct.mean())

    @property
    def threshold(self) -> Threshold | None:
        return self.thresholds.get(self.score)

    def summary(self) -> dict[str, Any]:
        """The figures, as JSON. Shares and metrics run from 0 to 1; intervals are 95% bootstrap percentiles."""
        return copy.deepcopy(self._summary)

    def save_report(self, file: str | os.PathLike[str], train_images: Images | None = None) -> None:
        """Write one self-contained HTML page.

        Args:
            file: Where it goes.
            train_images: The training photos, for the mined crops, where they have moved.
        """
        from .report import write_report  # which imports matplotlib

        write_report(self, Path(file), train_images)

    @cached_property
    def _summary(self) -> dict[str, Any]:
        correct = self.known.correct
        known = {"name": self.known.images.name, **self._counts(self.known), "accuracy": self.accuracy}
        return {
            "format_version": SUMMARY_VERSION,
            "score": self.score,
            "threshold": asdict(self.threshold) if self.threshold else None,
            "groups": self._groups(),
            "id": known | {"accuracy_interval": None if correct is None else share_interval(correct)},
            "ood": {
                name: self._counts(unknown) | {"scores": {s: self._metrics(unknown, s) for s in unknown.scores}}
                for name, unknown in self.unknown.items()
            },
        }

    def _groups(self) -> dict[str, Any]:
        """Accuracy, and the share of photos wrongly rejected, in each group of classes that has test photos."""
        labels, correct, groups = self.known.images.labels, self.known.correct, {}
        for name, classes in self.groups.items():
            if labels is not None and correct is not None and (rows := np.isin(labels, classes)).any():
                scores = self.known.scores[self.score][rows]
                rejected = float((scores < self.threshold.value).mean()) if self.threshold else None
                groups[name] = {"images": len(scores), "accuracy": float(correct[rows].mean()), "rejected": rejected}
        return groups

    def _accepted(self, scored: ScoredSet, score: str) -> float | None:
        threshold = self.thresholds.get(score)
        return float((scored.scores[score] >= threshold.value).mean()) if threshold else None

    def _counts(self, scored: ScoredSet) -> dict[str, Any]:
        accepted = self._accepted(scored, self.score)
        return {"images": len(scored.predicted), "skipped": scored.images.skipped, "accepted": accepted}

    def _metrics(self, unknown: ScoredSet, score: str) -> dict[str, Any]:
        id_scores, ood_scores = self.known.scores[score], unknown.scores[score]
        coverage, risk = self.risk_coverage(unknown, score)
        points = {str(share): float(risk[np.searchsorted(coverage, share)]) for share in COVERAGES}
        return detection_metrics(id_scores, ood_scores) | {
            "intervals": detection_intervals(id_scores, ood_scores),
            "id_accepted": self._accepted(self.known, score),
            "ood_accepted": self._accepted(unknown, score),
            "aurcc": float(risk.mean()),
            "risk_at_coverage": points,
        }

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
