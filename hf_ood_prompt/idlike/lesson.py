"""What the owner hands to `update`, as one checked list of photos and answers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ..data.labels import read_labels
from ..detection.answers import means_unknown, read_answers
from ..detection.head import ROWS_AT_ONCE
from ..embedding.embedder import ImageEmbedder
from ..errors import InputError
from ..images.decoding import ImageSource, content_digest, source_name
from ..images.sources import image_sources, readable_rows
from .head import SAME_EMBEDDING_COSINE

Answer = str | None
"""A class, or None for unknown."""


def as_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def answered_photos(
    add: Any, unknown: Any, answers: str | os.PathLike[str] | None, class_names: Sequence[str]
) -> list[tuple[ImageSource, Answer]]:
    photos: list[tuple[ImageSource, Answer]] = []
    if isinstance(add, Mapping) and not hasattr(add, "column_names"):
        photos += [(image, name) for name, images in add.items() for image in image_sources(images)]
    elif add is not None:
        from ..data.loading import load_images

        dataset = load_images(add)
        if "label" not in dataset.features:
            raise InputError(
                "The photos to add have no classes. Put them in one folder a class inside the folder that you give, "
                "or in Python give {class: photos}."
            )
        codes, names = read_labels(dataset, "label")
        assert names is not None
        photos += zip(image_sources(dataset), (names[code] for code in codes), strict=True)
    # As `predict --copy-to` and people name the folder of photos to reject.
    photos = [
        (image, None if name and name not in class_names and means_unknown(name) else name) for image, name in photos
    ]
    if unknown is not None:
        photos += [(image, None) for image in image_sources(unknown)]
    if answers is not None:
        photos += read_answers(answers, class_names)
    return photos


@dataclass
class Lesson:
    sources: list[ImageSource]
    answers: list[Answer]
    digests: list[str]
    features: Tensor
    contradictions: list[str]

    @classmethod
    def of(cls, photos: list[tuple[ImageSource, Answer]], embedder: ImageEmbedder, skip_unreadable: bool) -> Self:
        """Each photo once. One that was given two answers is left out."""
        rows = readable_rows([source for source, _ in photos], range(len(photos)), skip_unreadable)
        sources, answers = [photos[row][0] for row in rows], [photos[row][1] for row in rows]
        features = embedder.embed(sources)
        embeddings, digests = features[:, : embedder.backbone.embedding_size], list(map(content_digest, sources))
        firsts = first_same(embeddings, digests, embeddings, digests)
        clashes = [(first, row) for row, first in enumerate(firsts) if answers[first] != answers[row]]
        kept = sorted(set(firsts) - {first for first, _ in clashes})
        told = [
            f"{source_name(source)!r} ({answer or 'unknown'})" for source, answer in zip(sources, answers, strict=True)
        ]
        return cls(
            *([column[row] for row in kept] for column in (sources, answers, digests)),  # type: ignore[arg-type]
            features=features[kept],  # type: ignore[misc]
            contradictions=[f"{told[a]} and {told[b]} are the same photo, so neither was learned." for a, b in clashes],
        )


def first_same(embeddings: Tensor, digests: Sequence[str], others: Tensor, other_digests: Sequence[str]) -> list[int]:
    """For each photo, the first of the others that is the same file or has the same pixels; or -1."""
    if not (len(embeddings) and len(others)):
        return [-1] * len(embeddings)
    by_digest = {digest: row for row, digest in reversed(list(enumerate(other_digests))) if digest}
    matches = (
        torch.max((rows @ others.T > SAME_EMBEDDING_COSINE).int(), -1) for rows in embeddings.split(ROWS_AT_ONCE)
    )
    by_pixels = [row for found, rows in matches for row in rows.where(found > 0, -1).tolist()]
    return [row if row >= 0 else by_digest.get(digest, -1) for row, digest in zip(by_pixels, digests, strict=True)]
