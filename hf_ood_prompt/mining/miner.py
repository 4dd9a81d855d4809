"""Crop mining (Bai et al., CVPR 2024), on photos or as a `datasets` transform."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ..backbones.base import TEMPLATE
from ..backbones.loading import backbone_of, load_backbone, plain_model
from ..data.labels import label_ids, readable_name
from ..defaults import MAX_SEED
from ..distributed import map_shares
from ..embedding.embedder import ImageEmbedder, Subset
from ..errors import InputError, check_range
from ..images.decoding import ImageSource
from ..images.sources import image_sources

if TYPE_CHECKING:
    from datasets import Dataset

MAX_CROPS = 4096


@dataclass
class MinedCrops:
    """N photos, each with its Q best crops (best first) and its Q worst (worst first).

    A box is (left, top, right, bottom, flipped), in shares of the upright photo's width and height.
    """

    embedding: Tensor  # [N, F], of the whole photo
    id_embeddings: Tensor  # [N, Q, F]
    id_boxes: Tensor  # [N, Q, 5]
    id_similarities: Tensor  # [N, Q]
    outlier_embeddings: Tensor
    outlier_boxes: Tensor
    outlier_similarities: Tensor
    digest: list[str]  # of each photo's content

    def narrowed(self, size: int) -> MinedCrops:
        """With the first `size` features alone: the backbone's own embedding."""
        return replace(
            self,
            embedding=self.embedding[..., :size],
            id_embeddings=self.id_embeddings[..., :size],
            outlier_embeddings=self.outlier_embeddings[..., :size],
        )

    def examples(self, labels: Tensor, photos: int = 12, crops: int = 3) -> list[dict[str, Any]]:
        """One photo of each of the first classes, as JSON: enough to draw its crops again, without the photo's name."""

        def ends(boxes: Tensor, similarities: Tensor) -> list[dict[str, Any]]:
            pairs = zip(boxes[:crops].tolist(), similarities[:crops].tolist(), strict=True)
            return [{"box": box, "similarity": similarity} for box, similarity in pairs]

        classes, rows = np.unique(labels.numpy(), return_index=True)
        return [
            {
                "label": int(label),
                "digest": self.digest[row],
                "id": ends(self.id_boxes[row], self.id_similarities[row]),
                "outlier": ends(self.outlier_boxes[row], self.outlier_similarities[row]),
            }
            for label, row in zip(classes[:photos], rows, strict=False)
        ]

    def columns(self) -> dict[str, list[Any]]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: list(value.numpy()) if isinstance(value, Tensor) else value for name, value in values.items()}


def check_mining_settings(crops: int, keep: int, seed: int) -> None:
    check_range("crops", crops, 2, MAX_CROPS)
    check_range("keep", keep, 1, MAX_CROPS // 2)
    check_range("seed", seed, 0, MAX_SEED)
    if 2 * keep > crops:
        raise InputError(
            f"keep={keep} contradicts crops={crops}: the {keep} best and the {keep} worst crops would overlap. "
            f"Use at least {2 * keep} crops, or keep at most {crops // 2}."
        )


class CropMiner:
    """Draws random crops of each photo, and keeps those most and least like its class's text.

    `photos.map(miner, batched=True)` also works, but `map` passes on label numbers alone: there, `class_names` must be
    the data set's own, in its order.

    Args:
        backbone: A CLIP or SigLIP model: its Hub id, folder or itself.
        class_names: The classes.
        crops: How many to draw of each photo.
        keep: How many to keep at each end.
        seed: Of the crops.
        batch_size: Images in one pass. It changes speed and memory.
    """

    def __init__(
        self,
        backbone: nn.Module | str | os.PathLike[str],
        class_names: Sequence[str],
        *,
        crops: int = 16,
        keep: int = 2,
        seed: int = 0,
        batch_size: int | None = None,
    ) -> None:
        check_mining_settings(crops, keep, seed)
        if hasattr(backbone, "get_base_model"):
            backbone = backbone.get_base_model()  # type: ignore[operator]
        towers = backbone_of(plain_model(backbone)) if isinstance(backbone, nn.Module) else load_backbone(backbone)
        self.class_names, self.crops, self.keep, self.seed = list(class_names), crops, keep, seed
        self._embedder = ImageEmbedder(towers, batch_size=batch_size)
        self._class_embeddings = towers.embed_names([readable_name(name) for name in class_names], TEMPLATE)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, list[Any]]:
        from datasets import Dataset

        if not isinstance(batch["label"], list):
            raise InputError("The miner works on batches: use photos.map(miner, batched=True).")
        by_position = dict(enumerate(self.class_names))
        names = [by_position.get(label, str(label)) for label in batch["label"]]
        labels = label_ids(Dataset.from_dict({"label": names}), self.class_names)
        return self._mine(image_sources(batch["image"]), labels).columns()

    def transform(self, dataset: Dataset) -> Dataset:
        """Unlike `map`, this matches labels by name, and hashes no model for a cache that cannot see edited photos.

        Args:
            dataset: With "image" and "label".

        Returns:
            It, with `embedding`, `digest`, and the `embeddings`, `boxes` and `similarities` of `id_` and `outlier_`
            crops.

        Raises:
            InputError: A label is none of the classes, or a photo cannot be read.
        """
        from datasets import Dataset, concatenate_datasets

        mined = self._mine(image_sources(dataset), label_ids(dataset, self.class_names))
        return concatenate_datasets([dataset, Dataset.from_dict(mined.columns())], axis=1)

    def _mine(self, sources: Sequence[ImageSource], labels: np.ndarray) -> MinedCrops:
        mined = mine_crops(self._embedder, sources, labels, self._class_embeddings, self.crops, self.keep, self.seed)
        return mined.narrowed(self._class_embeddings.shape[1])


def mine_crops(
    embedder: ImageEmbedder,
    sources: Sequence[ImageSource],
    labels: np.ndarray,
    class_embeddings: Tensor,
    crops: int,
    keep: int,
    seed: int,
    distributed: bool = False,
) -> MinedCrops:
    """With `keep` at 0, all crops are ID samples, as drawn. With `distributed`, the processes each do a part."""

    def work(rows: range) -> list[tuple[Any, ...]]:
        mined = []
        description = "Mining crops" if crops else "Encoding training photos"
        photos = embedder.stream(Subset(sources, rows), crops=crops, seed=seed, description=description)
        for row, photo in zip(rows, photos, strict=True):
            features, boxes = photo.features, photo.views[1:]
            whole, embeddings = features[0].clone(), features[1:, : embedder.extractor.summary_width]
            similarities = embeddings[:, : class_embeddings.shape[1]] @ class_embeddings[labels[row]]
            order = similarities.argsort(descending=True, stable=True)
            ends = (order[:keep] if keep else torch.arange(crops), order.flip(0)[:keep])
            parts = [whole, *(values[end] for end in ends for values in (embeddings, boxes, similarities))]
            mined.append((*(part.numpy() for part in parts), photo.digest))
        return mined

    if not len(sources):
        raise InputError("There are no photos to mine.")
    *arrays, digests = zip(*map_shares(work, len(sources), distributed), strict=True)
    columns: list[Any] = [*(torch.from_numpy(np.stack(array)) for array in arrays), list(digests)]
    return MinedCrops(*columns)
