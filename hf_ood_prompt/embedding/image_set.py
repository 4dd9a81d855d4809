"""A set of photos that has been checked, and is encoded at most once."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
from torch import Tensor

from ..data.labels import label_ids
from ..data.reader import DataReader
from ..data.tables import names_a_table
from ..data.unknown import UNKNOWN_LABEL, split_unknown
from ..errors import InputError, warn
from ..images.decoding import ImageSource, content_digest, source_name
from ..images.pixels import is_array
from ..images.sources import image_sources, is_one_image, undecoded
from .copies import check_photos, sketches_of
from .embedder import ImageEmbedder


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
        distributed: bool = False,
    ) -> "ImageSet":
        """With `class_names`, a data set's labels are matched to them, and it lends its own name."""
        images = opened_table(images) if class_names is None else with_labels(images)
        labelled = class_names is not None and "label" in getattr(images, "column_names", ())
        labels = label_ids(images, class_names) if labelled and class_names else None
        sources = image_sources(images)
        readable = check_photos(sources, range(len(sources)), skip_unreadable, distributed)
        if not readable:
            raise InputError(f"The set {name!r} has no readable images.")
        name = data_name(images, name) if class_names else name
        return cls(name, readable, None if labels is None else labels[readable.rows], len(sources) - len(readable))

    @cached_property
    def digests(self) -> list[str]:
        return [content_digest(source) for source in self.sources]

    @cached_property
    def sketches(self) -> np.ndarray:
        return sketches_of(self.sources)

    def features(self, embedder: ImageEmbedder, distributed: bool = False) -> Tensor:
        """[N, F], encoded on the first call."""
        if self._features is None:
            self._features = embedder.embed(self.sources, f"Encoding {self.name}", distributed)
        return self._features

    def embeddings(self, embedder: ImageEmbedder, distributed: bool = False) -> Tensor:
        """[N, D]: the backbone's own part of the features."""
        return self.features(embedder, distributed)[:, : embedder.backbone.embedding_size]


def opened_table(images: Any) -> Any:
    """The path of a table or an image list as a data set. Anything else stays as it is."""
    return DataReader().read_with_any_labels(images) if names_a_table(images) else images


def with_labels(images: Any) -> Any:
    """Whatever may carry labels as a data set with "label", which can be read again. Bare images stay as they are."""
    if is_one_image(images := opened_table(images)) or is_array(images):
        return images
    from datasets import Column, Dataset, DatasetDict, IterableDataset, IterableDatasetDict

    from ..data.columns import named_label_columns
    from ..data.loading import load_images
    from ..data.rows import plain_dataset

    if isinstance(images, str | os.PathLike):
        return load_images(images)
    if not isinstance(images, Dataset):
        if isinstance(images, Column | DatasetDict | IterableDatasetDict) or not isinstance(images, Iterable):
            return images
        first = list(islice(undecoded(images) if isinstance(images, IterableDataset) else images, 1))
        images = chain(first, images) if isinstance(images, Iterator) else images
        if not (first and isinstance(first[0], Mapping) and named_label_columns(first[0])):
            return images if isinstance(images, Sized) else image_sources(images)
        images = plain_dataset(images)
    if len(named := named_label_columns(images.column_names)) == 1 and named != ["label"]:
        return plain_dataset(images).rename_column(named[0], "label")
    return images


def with_unknown_apart(
    id_images: Any, ood_images: Mapping[str, Any], class_names: Sequence[str]
) -> tuple[Any, dict[str, Any]]:
    """Photos labelled `unknown` among the known ones become an OOD set of their own."""
    known, unknown = split_unknown(with_labels(id_images), class_names)
    name = UNKNOWN_LABEL + " among the ID photos" * (UNKNOWN_LABEL in ood_images)
    return known, {**ood_images, **({} if unknown is None else {name: unknown})}


def warn_of_shared_photos(sets: Sequence[ImageSet], class_names: Sequence[str]) -> None:
    """Those of a set without labels are outliers."""
    first: dict[str, tuple[str, ImageSource]] = {}
    clashes = []
    for photos in sets:
        for row, digest in enumerate(photos.digests):
            own = "outliers" if photos.labels is None else class_names[photos.labels[row]], photos.sources[row]
            if (other := first.setdefault(digest, own))[0] != own[0]:
                clashes.append(" and ".join(f"{source_name(source)!r} ({name})" for name, source in (other, own)))
    if clashes:
        more = f", and so are {len(clashes) - 1:,} more pairs" * (len(clashes) > 1)
        warn(f"{clashes[0]} are the same photo under two classes{more}. Keep each in one.")


def data_name(images: Any, otherwise: str) -> str:
    return getattr(getattr(images, "info", None), "dataset_name", None) or otherwise
