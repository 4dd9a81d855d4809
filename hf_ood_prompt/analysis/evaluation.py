"""A detector measured on one ID set and any number of OOD sets."""

import copy
import os
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..detection.certificate import ACCEPT, ASK
from ..images.decoding import source_name
from ..images.sources import Images
from ..metrics import detection_metrics
from ..metrics.bootstrap import detection_intervals, share_interval
from ..text import FolderName, printable
from .own_scores import FRAME_COLUMNS
from .scored import ScoredSet, ScoredSets, share_of
from .summary import ROWS_PRINTED, SEEN, summary_text
from .tradeoff import at_several_thresholds

if TYPE_CHECKING:
    from pandas import DataFrame

SUMMARY_VERSION = 1
COVERAGES = (0.25, 0.5, 0.75, 1.0)


@dataclass
class Evaluation(ScoredSets):
    """Each image's scores and predicted class. `score` names the one that decides; the others are for comparison."""

    brief: bool = False
    """Whether `summary` is for a saved model: with the worst classes alone, and no names of folders."""

    def __str__(self) -> str:
        return summary_text(self.summary())

    def __repr__(self) -> str:
        figures = {name: value for name, value in self.flat_metrics().items() if name.endswith(("accuracy", "_auroc"))}
        shown = "".join(f", {printable(name)}={value:.3f}" for name, value in list(figures.items())[:5])
        return f"Evaluation(score={self.score!r}, images={len(self.known.predicted)}{shown})"

    def _repr_html_(self) -> str:
        from .report import notebook_html

        return notebook_html(self, self._summary)

    def to_pandas(self) -> "DataFrame":
        """Each image's scores.

        Returns:
            A row an image, with `set`, `path`, `known` (whether it is of the ID set or a shifted one), its true
            `label` where that is given, the `predicted` class, whether it is `accepted` (not rejected), a column for
            each score, the `confidence` and the `action`. A score of your own with one of these two names keeps its
            column.
        """
        from pandas import DataFrame, concat

        names = np.array(self.class_names, object)

        def frame(scored: ScoredSet, is_known: bool) -> DataFrame:
            images = scored.images
            columns = (
                images.name,
                [source_name(source) for source in images.sources],
                is_known,
                None if images.labels is None else names[images.labels],
                names[scored.predicted],
                self._accepted(scored),
            )
            last = {"confidence": scored.confidence, "action": self._actions(scored)}
            return DataFrame(dict(zip(FRAME_COLUMNS, columns, strict=True)) | scored.scores | last | scored.scores)

        known = [frame(scored, True) for scored in (self.known, *self.shifted.values())]
        unknown = [frame(scored, False) for scored in self.unknown.values()]
        return concat([*known, *unknown], ignore_index=True)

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

    def summary(self) -> dict[str, Any]:
        """The figures, as JSON. Shares and metrics run from 0 to 1; intervals are at 95%."""
        summary = copy.deepcopy(self._summary)
        if self.brief:
            del summary["classes"][ROWS_PRINTED:]
            del summary["shifted"], summary["thresholds"]
            for unknown in summary["ood"].values():
                del unknown["folders"]
            summary["public_names"] = [name for name in self.unknown if not isinstance(name, FolderName)]
        return summary

    def save_report(self, file: str | os.PathLike[str], train_images: Images | None = None) -> None:
        """Write one self-contained HTML page.

        Args:
            file: Where it goes.
            train_images: The training photos, for the mined crops, where they have moved.
        """
        from .report import write_report  # which imports matplotlib

        write_report(self, self._summary, Path(file), train_images)

    @cached_property
    def _summary(self) -> dict[str, Any]:
        return {
            "format_version": SUMMARY_VERSION,
            "score": self.score,
            "threshold": asdict(self.threshold) if self.threshold else None,
            "groups": self._groups(),
            "id": {"name": self.known.images.name}
            | self._counts(self.known)
            | share_of("accuracy", self.known.correct),
            "ood": {
                name: self._counts(unknown)
                | {"scores": {s: self._metrics(unknown, s) for s in unknown.scores}, "folders": self._folders(unknown)}
                for name, unknown in self.unknown.items()
            },
            "shifted": {name: self._shifted(scored) for name, scored in self.shifted.items()},
            "thresholds": at_several_thresholds(self),
            "decisions": self._decisions() if self._asks else None,
            "class_count": len(self.class_names),
            "classes": self._classes(),
        }

    def _shifted(self, scored: ScoredSet) -> dict[str, Any]:
        """By the score that decides, with these photos in the place of the ID set."""
        against = {}
        for name, unknown in self.unknown.items():
            pair = scored.scores[self.score], unknown.scores[self.score]
            against[name] = detection_metrics(*pair) | {"intervals": detection_intervals(*pair)}
        return self._counts(scored) | share_of("accuracy", scored.correct) | {"ood": against}

    @property
    def _asks(self) -> bool:
        return bool(self.threshold and self.threshold.certificate)

    def _decisions(self) -> dict[str, Any]:
        """Of the ID and OOD sets. An accepted answer is wrong if the image is OOD, or given the wrong class."""
        actions = np.concatenate([self._actions(each) for each in (self.known, *self.unknown.values())])
        correct, unknown = self.known.correct, len(actions) - len(self.known.predicted)
        right = None if correct is None else np.pad(correct, (0, unknown))
        counts = {"images": len(actions), "unknown_share": unknown / len(actions)}
        return counts | share_of("asked", actions == ASK) | share_of("precision", right, actions == ACCEPT)

    def _groups(self) -> dict[str, Any]:
        """Accuracy, and the share of photos wrongly rejected, in each group of classes that has test photos."""
        labels, accepted = self.known.images.labels, self._accepted(self.known)
        return {
            name: {"images": int(rows.sum())}
            | share_of("accuracy", self.known.correct, rows)
            | share_of("rejected", None if accepted is None else ~accepted, rows)
            for name, classes in self.groups.items()
            if labels is not None and (rows := np.isin(labels, classes)).any()
        }

    def _counts(self, scored: ScoredSet) -> dict[str, Any]:
        counts = {"images": len(scored.predicted), "skipped": scored.images.skipped}
        counts |= {reason: getattr(scored, reason) for reason in (*SEEN, "unchecked", "left_out")}
        asked = share_of("asked", self._actions(scored) == ASK) if self._asks else {}
        return counts | share_of("accepted", self._accepted(scored)) | asked

    def _metrics(self, unknown: ScoredSet, score: str) -> dict[str, Any]:
        id_scores, ood_scores = self.known.scores[score], unknown.scores[score]
        coverage, risk = self.risk_coverage(unknown, score)
        rows = {str(share): np.searchsorted(coverage, share) for share in COVERAGES}
        errors = {share: np.arange(row + 1) < round(risk[row] * (row + 1)) for share, row in rows.items()}
        return detection_metrics(id_scores, ood_scores) | {
            "intervals": detection_intervals(id_scores, ood_scores),
            **share_of("id_accepted", self._accepted(self.known, score)),
            **share_of("ood_accepted", self._accepted(unknown, score)),
            "aurcc": float(risk.mean()),
            "risk_at_coverage": {share: float(risk[row]) for share, row in rows.items()},
            "risk_at_coverage_intervals": {share: share_interval(each) for share, each in errors.items()},
        }
