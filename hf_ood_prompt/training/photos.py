"""The photos of a training run, chosen and checked."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..data.labels import label_ids
from ..data.unknown import split_unknown
from ..distributed import map_shares
from ..embedding.cache import remember_paths
from ..embedding.copies import originals, refuse_blank, remember_sketches, sketches_of
from ..embedding.embedder import ImageEmbedder, Subset
from ..embedding.image_set import ImageSet, data_name, warn_of_shared_photos, with_labels
from ..errors import InputError, warn
from ..images.decoding import ImageSource, source_name
from ..images.sources import image_sources, readable_rows
from ..mining.miner import MinedCrops, mine_crops
from ..text import as_cell

# Copies that a draw brings to light are dropped, and the photos are drawn again.
MOST_DRAWS = 10


class _Sketches:
    """Only photos that take part are read: a large data set would take hours."""

    def __init__(self, sources: Sequence[ImageSource], labels: np.ndarray, checked: bool) -> None:
        self.sources, self.labels, self.checked = sources, labels, checked
        self.by_row: dict[int, np.ndarray] = {}
        self.original_of: dict[int, int] = {}

    def copies(self, rows: np.ndarray) -> list[int]:
        """Those of these rows, and of all earlier ones, that are copies of a photo before them in their class."""
        new = sorted(set(rows.tolist()) - self.by_row.keys())
        if not self.checked:
            readable_rows(self.sources, new, False, distributed=True)
        made = map_shares(lambda part: list(sketches_of(Subset(self.sources, [new[i] for i in part]))), len(new), True)
        self.by_row |= zip(new, made, strict=True)
        seen = sorted(self.by_row.keys() - self.original_of.keys())
        firsts = originals(np.stack([self.by_row[row] for row in seen]), self.labels[seen])
        found = {row: seen[first] for row, first in zip(seen, firsts, strict=True) if seen[first] != row}
        self.original_of |= found
        return list(found)

    def warn(self) -> None:
        if self.original_of:
            copy, original = (source_name(self.sources[row]) for row in min(self.original_of.items()))
            warn(
                f"{len(self.original_of):,} training photos are copies of others, as {copy!r} is of {original!r}. Each "
                "photo counts once: a copy teaches nothing, and would flatter the threshold. Add other photos."
            )


@dataclass
class TrainingPhotos:
    name: str
    shots: ImageSet
    held_out: ImageSet
    outliers: ImageSet | None
    counts: list[int]
    """Of each class's readable photos, whether or not they take part. Copies count once."""
    sketches: list[np.ndarray]
    """Of the shots, then of the held-out photos."""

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
        dataset, unknown = split_unknown(dataset, class_names)
        if unknown is not None:
            outliers = [*image_sources(unknown), *([] if outliers is None else image_sources(outliers))]
        labels, sources = label_ids(dataset, class_names), image_sources(dataset)
        rows = np.arange(len(labels))
        if skip_unreadable:
            rows = np.array(readable_rows(sources, range(len(labels)), True, distributed=True), dtype=np.int64)
        skipped, sketches = len(labels) - len(rows), _Sketches(sources, labels, checked=skip_unreadable)
        for _ in range(MOST_DRAWS):
            shots, held_out = (rows[part] for part in split(labels[rows]))
            copies = sketches.copies(np.concatenate([shots, held_out]))
            rows, shots, held_out = (np.setdiff1d(each, copies) for each in (rows, shots, held_out))
            if not len(copies):
                break
        refuse_blank(sources[int(shots[0])], sketches.by_row.values())
        sketches.warn()
        photos = cls(
            data_name(dataset, "unnamed"),
            ImageSet("training photos", Subset(sources, shots), labels[shots], skipped),
            ImageSet("held-out photos", Subset(sources, held_out), labels[held_out], 0),
            None if outliers is None else ImageSet.of(outliers, "outliers", None, skip_unreadable, distributed=True),
            np.bincount(labels[rows], minlength=len(class_names)).tolist(),
            [sketches.by_row[row] for row in (*shots, *held_out)],
        )
        warn_of_shared_photos([photos.shots, photos.held_out, *filter(None, [photos.outliers])], class_names)
        return photos

    def mine(
        self, rows: np.ndarray, embedder: ImageEmbedder, class_texts: Tensor, crops: int, keep: int, seed: int
    ) -> MinedCrops:
        """The crops of some of the shots."""
        assert self.shots.labels is not None
        sources = Subset(self.shots.sources, rows)
        return mine_crops(embedder, sources, self.shots.labels[rows], class_texts, crops, keep, seed, distributed=True)

    def remember(self) -> None:
        """On this machine: for the report's crops, for explanations, and to know copies of these photos later."""
        remember_sketches([*self.shots.digests, *self.held_out.digests], self.sketches)
        if self.outliers:
            remember_sketches(self.outliers.digests, sketches_of(self.outliers.sources))
        for photos in filter(None, (self.shots, self.held_out, self.outliers)):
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
