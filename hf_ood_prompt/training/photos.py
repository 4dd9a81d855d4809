"""The photos of a training run, chosen and checked."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..data.labels import label_ids
from ..embedding.cache import remember_paths
from ..embedding.embedder import ImageEmbedder, Subset
from ..embedding.image_set import ImageSet, data_name, warn_of_shared_photos, with_labels
from ..errors import InputError
from ..images.decoding import source_name
from ..images.sources import image_sources, readable_rows
from ..mining.miner import MinedCrops, mine_crops
from ..text import as_cell


@dataclass
class TrainingPhotos:
    name: str
    shots: ImageSet
    held_out: ImageSet
    outliers: ImageSet | None
    counts: list[int]
    """Of each class's readable photos, whether or not they take part."""

    @classmethod
    def choose(
        cls,
        dataset: Any,
        outliers: Any,
        class_names: list[str],
        split: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
        skip_unreadable: bool,
    ) -> "TrainingPhotos":
        dataset = with_labels(dataset)
        if not hasattr(dataset, "features"):
            raise InputError("train_dataset must be a datasets.Dataset with 'image' and 'label', as load_images gives.")
        labels, sources = label_ids(dataset, class_names), image_sources(dataset)
        rows = np.arange(len(labels))
        if skip_unreadable:
            rows = np.array(readable_rows(sources, range(len(labels)), True, shared=True), dtype=np.int64)
        shots, held_out = (rows[part] for part in split(labels[rows]))
        if not skip_unreadable:
            # Only photos that take part are read: a large data set would take hours.
            readable_rows(sources, sorted([*shots, *held_out]), False, shared=True)
        photos = cls(
            data_name(dataset, "unnamed"),
            ImageSet("training photos", Subset(sources, shots), labels[shots], len(labels) - len(rows)),
            ImageSet("held-out photos", Subset(sources, held_out), labels[held_out], 0),
            None if outliers is None else ImageSet.of(outliers, "outliers", None, skip_unreadable, shared=True),
            np.bincount(labels[rows], minlength=len(class_names)).tolist(),
        )
        warn_of_shared_photos([photos.shots, photos.held_out, *filter(None, [photos.outliers])], class_names)
        return photos

    def mine(
        self, rows: np.ndarray, embedder: ImageEmbedder, class_texts: Tensor, crops: int, keep: int, seed: int
    ) -> MinedCrops:
        """The crops of some of the shots."""
        assert self.shots.labels is not None
        sources = Subset(self.shots.sources, rows)
        return mine_crops(embedder, sources, self.shots.labels[rows], class_texts, crops, keep, seed, shared=True)

    def remember_paths(self) -> None:
        """For the report's crops, and for explanations."""
        for photos in filter(None, (self.shots, self.outliers)):
            remember_paths(photos.digests, photos.sources)

    def write_list(self, file: Path, class_names: Sequence[str]) -> None:
        """A CSV of the photos that take part: path, label, and "shot" or "held out"."""
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream:
            writer = csv.writer(stream)
            writer.writerow(["path", "label", "role"])
            for role, photos in (("shot", self.shots), ("held out", self.held_out)):
                assert photos.labels is not None
                for source, label in zip(photos.sources, photos.labels, strict=True):
                    writer.writerow([as_cell(source_name(source)), as_cell(class_names[label]), role])
