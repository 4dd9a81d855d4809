"""The photos of a training run, chosen and checked."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from ..data.cache import EmbeddingCache
from ..data.decoding import source_path
from ..data.embedding import ImageEmbedder, Subset
from ..data.image_set import ImageSet, data_name, with_labels
from ..data.labels import label_ids
from ..data.sources import image_sources, readable_rows
from ..errors import InputError
from ..mining.miner import MinedCrops, mine_crops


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
        return cls(
            data_name(dataset, "unnamed"),
            ImageSet("training photos", Subset(sources, shots), labels[shots], len(labels) - len(rows)),
            ImageSet("held-out photos", Subset(sources, held_out), labels[held_out], 0),
            None if outliers is None else ImageSet.of(outliers, "outliers", None, skip_unreadable, shared=True),
            np.bincount(labels[rows], minlength=len(class_names)).tolist(),
        )

    def mine(
        self, rows: np.ndarray, embedder: ImageEmbedder, class_texts: Tensor, crops: int, keep: int, seed: int
    ) -> MinedCrops:
        """The crops of some of the shots."""
        assert self.shots.labels is not None
        sources = Subset(self.shots.sources, rows)
        mined = mine_crops(embedder, sources, self.shots.labels[rows], class_texts, crops, keep, seed, shared=True)
        paths = zip(mined.digest, map(source_path, sources), strict=True)
        with closing(EmbeddingCache()) as cache:  # for the report's crops
            cache.remember_paths({digest: path for digest, path in paths if path})
        return mined
