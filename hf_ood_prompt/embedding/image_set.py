"""A set of photos that has been checked, and is encoded at most once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from ..data.labels import label_ids
from ..errors import InputError
from ..images.decoding import ImageSource, content_digest
from ..images.sources import image_sources, readable_rows
from .embedder import ImageEmbedder, Subset


@dataclass
class ImageSet:
    name: str
    sources: Sequence[ImageSource]
    labels: np.ndarray | None
    skipped: int
    _features: Tensor | None = None

    @classmethod
    def of(
        cls,
        images: Any,
        name: str,
        class_names: Sequence[str] | None = None,
        skip_unreadable: bool = False,
        shared: bool = False,
    ) -> "ImageSet":
        """With `class_names`, a data set's labels are matched to them, and it lends its own name."""
        if class_names is not None:
            images = with_labels(images)
        labelled = class_names is not None and "label" in getattr(images, "column_names", ())
        labels = label_ids(images, class_names) if labelled and class_names else None
        sources = image_sources(images)
        rows = readable_rows(sources, range(len(sources)), skip_unreadable, shared)
        if not rows:
            raise InputError(f"The set {name!r} has no readable images.")
        name = data_name(images, name) if class_names else name
        return cls(name, Subset(sources, rows), None if labels is None else labels[rows], len(sources) - len(rows))

    @cached_property
    def digests(self) -> list[str]:
        return [content_digest(source) for source in self.sources]

    def features(self, embedder: ImageEmbedder, shared: bool = False) -> Tensor:
        """[N, F], encoded on the first call."""
        if self._features is None:
            self._features = embedder.embed(self.sources, f"Encoding {self.name}", shared)
        return self._features

    def embeddings(self, embedder: ImageEmbedder, shared: bool = False) -> Tensor:
        """[N, D]: the backbone's own part of the features."""
        return self.features(embedder, shared)[:, : embedder.backbone.embedding_size]


def with_labels(images: Any) -> Any:
    """A folder as a data set, so that its class folders count; anything else as it is."""
    if isinstance(images, str | os.PathLike) and os.path.isdir(images):
        from ..data.loading import load_images

        return load_images(images)
    return images


def data_name(images: Any, otherwise: str) -> str:
    return getattr(getattr(images, "info", None), "dataset_name", None) or otherwise
