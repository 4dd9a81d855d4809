"""A selective classifier measured on photos of unseen classes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import EvalResult

from ..analysis.evaluation import SUMMARY_VERSION
from ..analysis.summary import card_figures as accuracy_figure
from ..embedding.image_set import ImageSet
from ..hub.cards import figure
from ..metrics.selective import aurcc, selective_metrics
from ..text import percent, printable, table

OWN = "mix"


def card_figures(results: Mapping[str, Any]) -> list[EvalResult]:
    area = figure("selective-classification", results["id"]["name"], "aurcc", "AURCC", results["aurcc"])
    return accuracy_figure(results) + area


@dataclass
class SelectiveEvaluation:
    """What `SelectiveZeroShot.evaluate` measured. `print` it."""

    class_names: list[str]
    images: ImageSet
    threshold: float
    mix: float
    answers: dict[str, tuple[np.ndarray, np.ndarray]]
    """By kind of confidence: each image's predicted class, and the confidence. OWN is the one that decides."""

    @property
    def own_answers(self) -> tuple[np.ndarray, np.ndarray]:
        return self.answers[OWN]

    def marked(self, kind: str = OWN) -> tuple[np.ndarray, np.ndarray]:
        """Each image's answer.

        Args:
            kind: Of confidence: a key of `answers`.

        Returns:
            The confidences, and whether each answer is right.
        """
        predicted, confidences = self.answers[kind]
        return confidences, predicted == self.images.labels

    def summary(self) -> dict[str, Any]:
        """The figures, as JSON, with shares from 0 to 1."""
        kinds = {
            kind: {"accuracy": float(self.marked(kind)[1].mean()), "aurcc": aurcc(*self.marked(kind))}
            for kind in self.answers
        }
        counts = {"images": len(self.images.sources), "skipped": self.images.skipped}
        return {
            "format_version": SUMMARY_VERSION,
            "name": self.images.name,
            **counts,
            "candidates": len(self.class_names),
            "lambda": self.mix,
            "threshold": self.threshold,
            "accuracy": kinds[OWN]["accuracy"],
            **selective_metrics(*self.marked(), self.threshold),
            "confidences": kinds,
        }

    def rows(self) -> list[list[str]]:
        """The table as text, with a header."""
        kinds = self.summary()["confidences"].items()
        return [
            ["Confidence", "Accuracy", "AURCC"],
            *([k, percent(f["accuracy"]), f"{f['aurcc']:.3f}"] for k, f in kinds),
        ]

    def __repr__(self) -> str:
        return "SelectiveEvaluation(images={images}, accuracy={accuracy:.3f}, aurcc={aurcc:.3f})".format(
            **self.summary()
        )

    def __str__(self) -> str:
        summary = self.summary()
        skipped = f" ({summary['skipped']} unreadable ones skipped)" if summary["skipped"] else ""
        return (
            f"{printable(summary['name'])}: {summary['images']} images{skipped}, {summary['candidates']} candidates\n"
            f"Answered {percent(summary['coverage'])}%, of which {percent(summary['selective_risk'])}% wrongly "
            f"(lambda {self.mix:g})\n\n{table(self.rows())}"
        )

    def save_report(self, file: str | os.PathLike[str]) -> None:
        """One self-contained HTML page.

        Args:
            file: Where it goes.
        """
        from .report import write_selective_report

        marked, photos = {kind: self.marked(kind) for kind in self.answers}, (self.images, self.class_names)
        write_selective_report(
            self.summary(), self.rows(), *photos, self.own_answers, self.threshold, marked, Path(file)
        )
