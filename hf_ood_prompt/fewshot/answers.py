"""What the owner hands to `update`, as one checked list of photos and answers."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ..analysis.answers import read_answers
from ..data.labels import label_ids, own_spelling, read_labels
from ..data.tables import names_a_table
from ..data.unknown import class_or_unknown, means_unknown
from ..embedding.copies import Identities, check_photos
from ..embedding.embedder import ImageEmbedder
from ..errors import InputError
from ..images.decoding import ImageSource, source_name
from ..images.sources import image_sources
from .examples import Examples, Photo, Role

Answer = str | None
"""A class, or None for unknown."""


def labelled_photos(data: Any, class_names: Sequence[str]) -> list[tuple[ImageSource, str]]:
    """Numbers in a table stand for the model's classes, as in `evaluate`. A numbered folder is a class of its own."""
    from ..data.loading import load_images

    dataset = load_images(data)
    if "label" not in dataset.features:
        raise InputError(
            "The photos to add have no classes. Put the photos of each class in a folder of its own, inside the folder "
            "that you give. In Python, you can also give {class: photos}."
        )
    codes, names = read_labels(dataset, "label")
    assert names is not None
    labels = [names[code] for code in codes]
    rows = [row for row, name in enumerate(labels) if not means_unknown(name)]
    if names_a_table(dataset.info.dataset_name) and rows and all(labels[row].isdecimal() for row in rows):
        with suppress(InputError):  # Numbers that fit no class, such as product codes, are new classes.
            for row, index in zip(rows, label_ids(dataset.select(rows), class_names), strict=True):
                labels[row] = class_names[index]
    return list(zip(image_sources(dataset), labels, strict=True))


def answered_photos(
    add: Any, unknown: Any, sheet: str | os.PathLike[str] | None, class_names: Sequence[str]
) -> list[tuple[ImageSource, Answer]]:
    """Each class as the model spells it, or as it was first spelled here."""
    photos: list[tuple[ImageSource, Answer]] = []
    if isinstance(add, Mapping) and not hasattr(add, "column_names"):
        photos += [(image, name) for name, images in add.items() for image in image_sources(images)]
    elif add is not None:
        photos += labelled_photos(add, class_names)
    if unknown is not None:
        photos += [(image, None) for image in image_sources(unknown)]
    if sheet is not None:
        photos += read_answers(sheet, class_names)
    known, spelled = list(class_names), dict[Answer, Answer]({None: None})
    for _, name in photos:
        if name is not None and name not in spelled:
            spelled[name] = own = class_or_unknown(name, known) and own_spelling(name, known)
            known += [own] if own and own not in known else []
    return [(image, spelled[name]) for image, name in photos]


@dataclass(frozen=True)
class Answers:
    sources: list[ImageSource]
    labels: list[Answer]
    features: Tensor
    identities: Identities
    contradictions: list[str]

    @classmethod
    def of(cls, photos: Collection[tuple[ImageSource, Answer]], embedder: ImageEmbedder, skip_unreadable: bool) -> Self:
        """Each photo once. One that was given two answers is left out."""
        labels = [label for _, label in photos]
        sources = check_photos([source for source, _ in photos], range(len(photos)), skip_unreadable)
        labels = [labels[row] for row in sources.rows]
        features = embedder.embed(sources)
        every = Identities.of(sources, features[:, : embedder.backbone.embedding_size])
        firsts = [same[0] for same in every.same_among(every)]
        clashes = [(first, row) for row, first in enumerate(firsts) if labels[first] != labels[row]]
        kept = sorted(set(firsts) - {first for first, _ in clashes})
        told = [
            f"{source_name(source)!r} ({label or 'unknown'})" for source, label in zip(sources, labels, strict=True)
        ]
        return cls(
            [sources[row] for row in kept],
            [labels[row] for row in kept],
            features[kept],
            Identities([every.digests[row] for row in kept], every.embeddings[kept], every.sketches[kept]),
            [f"{told[a]} and {told[b]} are the same photo, so neither was learned." for a, b in clashes],
        )


def without_answered(photos: Sequence[Photo], examples: Examples) -> tuple[list[Photo], bool]:
    """A run's photos, less those that an answer already decides. Also whether its calibration set is still random.

    Such a photo scores far beyond all others, so it must not set a threshold. An earlier answer stands.
    """
    size = len(examples.null_prompt)

    def matches(others: Sequence[Photo]) -> list[bool]:
        own, theirs = (
            Identities.recalled(
                [p.digest for p in some], torch.stack([torch.zeros(size), *(p.features[:size] for p in some)])[1:]
            )
            for some in (photos, others)
        )
        found = zip(photos, own.same_among(theirs), own.copies_among(theirs), strict=True)
        return [bool(same) or any(others[row].label == photo.label for row in copies) for photo, same, copies in found]

    rows = list(zip(photos, matches(examples.answered), matches([p for p in photos if p.answered]), strict=True))
    kept = [photo for photo, earlier, now in rows if not (earlier or (now and photo.role is Role.CALIBRATION))]
    return kept, not any(earlier and photo.role is Role.CALIBRATION for photo, earlier, _ in rows)
