"""All the photos that a head holds, as one table that an update can edit."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import torch
from torch import Tensor

from .corrections import UNKNOWN, Corrections
from .head import IDLikeHead


class Role(Enum):
    SHOT = auto()
    HELD_OUT = auto()
    OUTLIER = auto()
    CORRECTION = auto()
    """A second entry of a shot or an outlier, by which it is always decided as answered."""


@dataclass(frozen=True)
class Photo:
    role: Role
    features: Tensor
    name: str | None
    """Its class. An outlier has one if that class was retired."""
    digest: str = ""


def photos_of(head: IDLikeHead, class_names: Sequence[str]) -> list[Photo]:
    def named(labels: Tensor) -> list[str | None]:
        return [None if label == UNKNOWN else class_names[label] for label in labels.tolist()]

    columns: list[tuple[Role, Tensor, Sequence[str | None], list[str]]] = [
        (Role.SHOT, head.shots, named(head.shot_labels), head.shot_digests),
        (Role.HELD_OUT, head.held_out, named(head.held_out_labels), head.held_out_digests),
        (Role.OUTLIER, head.outliers, head.outlier_classes, head.outlier_digests),
        (Role.CORRECTION, head.corrections.photos, named(head.corrections.labels), []),
    ]
    return [
        Photo(role, features, names[row] if names else None, digests[row] if digests else "")
        for role, rows, names, digests in columns
        for row, features in enumerate(rows)
    ]


def with_photos(head: IDLikeHead, photos: Sequence[Photo], class_names: Sequence[str]) -> IDLikeHead:
    ids, size = {name: label for label, name in enumerate(class_names)}, len(head.blank)
    shots, held_out, outliers, corrected = ([photo for photo in photos if photo.role is role] for role in Role)

    def rows(some: list[Photo], width: int = head.width) -> Tensor:
        return torch.stack([torch.zeros(width), *(photo.features[:width] for photo in some)])[1:].clone()

    def labels(some: list[Photo]) -> Tensor:
        return torch.tensor([ids[photo.name] if photo.name else UNKNOWN for photo in some], dtype=torch.long)

    return head.changed(
        shots=rows(shots),
        shot_labels=labels(shots),
        shot_digests=[photo.digest for photo in shots],
        held_out=rows(held_out),
        held_out_labels=labels(held_out),
        held_out_digests=[photo.digest for photo in held_out],
        outliers=rows(outliers),
        outlier_classes=[photo.name for photo in outliers],
        outlier_digests=[photo.digest for photo in outliers],
        corrections=Corrections.fit(rows(corrected, size), labels(corrected), rows(shots, size), labels(shots)),
    )


def answered(features: Tensor, name: str | None, digest: str) -> list[Photo]:
    return [Photo(Role.SHOT if name else Role.OUTLIER, features, name, digest), Photo(Role.CORRECTION, features, name)]


def with_classes_retired(photos: Iterable[Photo], names: Collection[str]) -> list[Photo]:
    """Their photos become outliers, which remember the class."""
    changed = []
    for photo in photos:
        if photo.name not in names:
            changed.append(photo)
        elif photo.role is not Role.CORRECTION:
            changed += [replace(photo, role=Role.OUTLIER), Photo(Role.CORRECTION, photo.features, None)]
    return changed
