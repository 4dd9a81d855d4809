"""From photos to the embeddings that training runs on. Everything is checked before anything is encoded."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.cache import EmbeddingCache
from ..data.decoding import source_path
from ..data.embedding import ImageEmbedder, Subset
from ..data.image_set import ImageSet, checked_rows, data_name, with_labels
from ..data.labels import label_ids
from ..data.sampling import split_shots
from ..data.sources import image_sources
from ..errors import InputError
from ..mining.miner import MinedCrops, mine_crops
from .arguments import IDLikeTrainingArguments


@dataclass
class TrainingPhotos:
    name: str
    shots: ImageSet
    held_out: ImageSet
    outliers: ImageSet | None

    @classmethod
    def choose(
        cls, dataset: Any, outliers: Any, class_names: list[str], args: IDLikeTrainingArguments
    ) -> "TrainingPhotos":
        dataset = with_labels(dataset)
        if not hasattr(dataset, "features"):
            raise InputError("train_dataset must be a datasets.Dataset with 'image' and 'label', as load_images gives.")
        labels, sources = label_ids(dataset, class_names), image_sources(dataset)
        rows = np.arange(len(labels))
        if args.skip_unreadable:
            rows = np.array(
                checked_rows(sources, range(len(labels)), skip_unreadable=True, shared=True), dtype=np.int64
            )
        shots, held_out = (rows[part] for part in split_shots(labels[rows], class_names, args.shots, args.seed))
        if not args.skip_unreadable:
            # Only photos that take part are read: a large data set would take hours.
            checked_rows(sources, sorted([*shots, *held_out]), skip_unreadable=False, shared=True)
        return cls(
            data_name(dataset, "unnamed"),
            ImageSet("shots", Subset(sources, shots), labels[shots], len(labels) - len(rows)),
            ImageSet("held-out photos", Subset(sources, held_out), labels[held_out], 0),
            None if outliers is None else ImageSet.of(outliers, "outliers", None, args.skip_unreadable, shared=True),
        )

    def encode(self, embedder: ImageEmbedder, class_texts: Tensor, args: IDLikeTrainingArguments) -> "TrainingData":
        assert self.shots.labels is not None and args.crops and args.keep
        labels = self.shots.labels
        mined = mine_crops(embedder, self.shots.sources, labels, class_texts, args.crops, args.keep, args.seed, True)
        paths = zip(mined.digest, map(source_path, self.shots.sources), strict=True)
        with closing(EmbeddingCache()) as cache:  # for the report's crops
            cache.remember_paths({digest: path for digest, path in paths if path})
        held_out = self.held_out.embeddings(embedder, shared=True)
        outliers = self.outliers.embeddings(embedder, shared=True) if self.outliers else held_out[:0]
        return TrainingData(self, mined, torch.from_numpy(labels), held_out, outliers)


@dataclass
class TrainingData:
    photos: TrainingPhotos
    mined: MinedCrops
    labels: Tensor  # [shots]
    held_out: Tensor  # [photos, D]
    outliers: Tensor  # [photos, D], those that the user gave

    def batch(self, rows: list[int]) -> dict[str, Tensor]:
        """The crops of some shots. Each shot also brings its share of the given outliers, so an epoch sees them all."""
        id_crops = self.mined.id_embeddings[rows]
        given = [self.outliers[row :: len(self.labels)] for row in rows]
        return {
            "id_embeds": id_crops.flatten(0, 1),
            "labels": self.labels[rows].repeat_interleave(id_crops.shape[1]),
            "outlier_embeds": torch.cat([self.mined.outlier_embeddings[rows].flatten(0, 1), *given]),
        }
