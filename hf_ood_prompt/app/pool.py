"""The photos under review, as a model decides them."""

import csv
import io
from typing import Any

import torch

from ..detection.prediction import Prediction
from ..text import as_cell
from .names import NONE
from .project import Project


class Pool:
    """It keeps their features, so that a change to the model encodes nothing."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._features: dict[str, torch.Tensor] = {}
        self._head: Any = None
        self._predictions: dict[str, Prediction] = {}

    @property
    def names(self) -> dict[str, list[str]]:
        """Each photo's files, as they were called under Review. Identical files are one photo."""
        project = self._project
        step = project.step
        return {photo: step.pool_names.get(photo) or [project.file_names.get(photo, "")] for photo in step.pool}

    def features(self, model: Any, pool: list[str]) -> torch.Tensor:
        new = [photo for photo in pool if photo not in self._features]
        if new:
            self._features.update(zip(new, model.embed(list(map(self._project.photo, new))), strict=True))
        self._features = {photo: self._features[photo] for photo in pool}
        return torch.stack([*self._features.values()])

    def _predicted(self, model: Any) -> dict[str, Prediction]:
        pool = self._project.step.pool
        if not (model and pool):
            return {}
        if self._head is not model.head or list(self._predictions) != pool:
            self._predictions = dict(zip(pool, model.predict_embeddings(self.features(model, pool)), strict=True))
            self._head = model.head
        return self._predictions

    def decisions(self, model: Any) -> dict[str, str]:
        """For each photo: a class, or none of these."""
        return {photo: NONE if each.is_ood else each.label for photo, each in self._predicted(model).items()}

    def sorted(self, model: Any) -> list[dict[str, Any]]:
        """The same, with the model's doubts and scores."""
        decisions = self.decisions(model)
        if not decisions:
            return []
        rule = model._rule()
        return [
            {"photo": photo, "label": decisions[photo], "unsure": rule.is_unsure(each), "score": each.id_score}
            for photo, each in self._predicted(model).items()
        ]

    def table(self, model: Any) -> str:
        """A row for each file."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(["file", "decision", "sure"])
        names = self.names
        for row in self.sorted(model):
            decision = [as_cell(row["label"] or "unknown"), "no" if row["unsure"] else "yes"]
            writer.writerows([as_cell(name), *decision] for name in names[row["photo"]])
        return text.getvalue()
