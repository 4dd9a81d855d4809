"""A segmenter measured on photos with masks."""

import heapq
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from huggingface_hub import EvalResult

from ..analysis.evaluation import SUMMARY_VERSION
from ..defaults import IGNORED
from ..hub.cards import figure
from ..metrics.segmentation import iou_from_counts, overlap_counts
from ..text import percent, printable, table
from .config import SegmenterConfig
from .photos import MaskedPhotos
from .resampling import mask_at

EXAMPLES_KEPT = 4
EXAMPLE_SIDE = 480


class Example(NamedTuple):
    """A photo for the report, with both masks at a size to be shown."""

    wrong: float  # the share of its pixels
    row: int
    reference: np.ndarray
    predicted: np.ndarray


@dataclass
class SegmentationEvaluation:
    """What `FewShotSegmenter.evaluate` measured. `print` it."""

    config: SegmenterConfig
    photos: MaskedPhotos
    transductive: bool
    counts: Any = 0
    worst: list[Example] = field(default_factory=list)
    spread: list[Example] = field(default_factory=list)

    def add(self, row: int, predicted: np.ndarray) -> None:
        """Count one photo.

        Args:
            row: Its place among the photos.
            predicted: Its class ids [H, W].
        """
        config, reference = self.config, self.photos.mask(row)
        unlearned = np.isin(reference, config.ids(config.unlearned))
        # The background is the right answer for a class that the model has not learned.
        expected = np.where(unlearned, config.output_ids[len(config.base)], reference).astype(np.uint8)
        scored = reference if config.background is None else expected
        self.counts = self.counts + overlap_counts(predicted, scored, len(config.class_names))
        valid = reference != IGNORED
        wrong = float((valid & (predicted != expected)).sum() / max(1, valid.sum()))
        size = [max(1, side * EXAMPLE_SIDE // max(reference.shape)) for side in reference.shape]
        example = Example(wrong, row, mask_at(expected, size), mask_at(predicted, size))
        self.worst = heapq.nlargest(EXAMPLES_KEPT, [*self.worst, example], key=lambda each: each.wrong)
        if row in np.linspace(0, len(self.photos) - 1, EXAMPLES_KEPT).astype(int):
            self.spread.append(example)

    def summary(self) -> dict[str, Any]:
        """The figures, as JSON, with shares from 0 to 1."""
        config = self.config
        figures = iou_from_counts(self.counts, config.ids(config.base), config.ids(config.added))
        ious = figures.pop("per_class_iou")
        groups: dict[str, Any] = {"base": config.base, "novel": config.added, "background": [config.background]}
        classes = {
            name: {"group": group, "iou": ious[value], "pixels": int(self.counts[2][value])}
            for value, name in enumerate(config.class_names)
            for group, members in groups.items()
            if name in members
        }
        counts = {"images": len(self.photos), "skipped": self.photos.skipped}
        facts = {"format_version": SUMMARY_VERSION, "name": self.photos.name, **counts}
        return {**facts, "transductive": self.transductive, **figures, "classes": classes}

    def __repr__(self) -> str:
        return f"SegmentationEvaluation(images={len(self.photos)}, mean_iou={self.summary()['mean_iou']})"

    def __str__(self) -> str:
        return summary_text(self.summary())

    def save_report(self, file: str | os.PathLike[str]) -> None:
        """One self-contained HTML page, with overlays.

        Args:
            file: Where it goes.
        """
        from .report import write_segmentation_report

        summary = self.summary()
        galleries = {"Photos from across the set": self.spread, "The most wrong pixels": self.worst}
        write_segmentation_report(summary, class_rows(summary), self.config, self.photos, galleries, Path(file))


def class_rows(summary: dict[str, Any]) -> list[list[str]]:
    total = max(1, sum(each["pixels"] for each in summary["classes"].values()))
    rows = (
        [name, each["group"], percent(each["iou"]), percent(each["pixels"] / total)]
        for name, each in summary["classes"].items()
    )
    return [["Class", "Group", "IoU %", "Pixels %"], *rows]


def card_figures(summary: Mapping[str, Any]) -> list[EvalResult]:
    titles = {"base_iou": "Base mIoU", "novel_iou": "Novel mIoU", "mean_iou": "Mean of base and novel mIoU"}
    figures = (figure("image-segmentation", summary["name"], key, title, summary[key]) for key, title in titles.items())
    return [each for found in figures for each in found]


def summary_text(summary: dict[str, Any]) -> str:
    skipped = f" ({summary['skipped']} unreadable ones skipped)" if summary["skipped"] else ""
    means = ", ".join(f"{group} {percent(summary[f'{group}_iou'])}" for group in ("base", "novel", "mean"))
    return (
        f"{printable(summary['name'])}: {summary['images']} images{skipped}"
        f"{', with transduction' * summary['transductive']}\nmIoU: {means}\n\n{table(class_rows(summary))}"
    )
