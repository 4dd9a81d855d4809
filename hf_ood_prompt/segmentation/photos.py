"""Photos with their masks, checked before long work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..defaults import IGNORED
from ..distributed import map_shares
from ..embedding.embedder import Subset
from ..embedding.image_set import data_name
from ..errors import InputError, warn
from ..images.decoding import ImageSource, UnreadableImageError, content_digest, decode_image, is_turned, source_name
from ..images.losses import Losses
from ..images.sources import image_sources
from ..images.threads import map_ahead
from ..progress import progress_bar
from .legend import Legend
from .loading import load_masked_images
from .masks import decode_mask

_FAULTS_SHOWN = 10


class _Inspected(NamedTuple):
    digests: tuple[str, str]
    counts: np.ndarray
    """The pixels of each class, and then the ignored ones."""
    turned_alone: bool
    """Whether EXIF turns the photo and not its mask."""
    meanings: dict[str, str]


@dataclass
class MaskedPhotos:
    """Pairs that can be read, are of one size, and hold known values only."""

    name: str
    images: Sequence[ImageSource]
    masks: Sequence[ImageSource]
    digests: list[tuple[str, str]]
    """Of each photo, and of its mask."""
    pixel_counts: np.ndarray  # [photos, classes]
    skipped: int
    legend: Legend

    @classmethod
    def of(
        cls,
        data: Any,
        legend: Legend,
        skip_unreadable: bool = False,
        distributed: bool = False,
    ) -> "MaskedPhotos":
        """With `distributed`, the processes of a distributed run each check a part."""
        data, losses = load_masked_images(data), Losses()
        images, masks = image_sources(data["image"]), image_sources(data["mask"])

        def inspect(row: int) -> Any:
            try:
                return _inspect(images[row], masks[row], legend, losses)
            except InputError as error:
                return error

        def inspect_share(rows: range) -> list[Any]:
            with progress_bar("Checking masks", len(rows), "photo") as bar:
                return [(found, bar.update())[0] for found in map_ahead(inspect, rows)]

        results = map_shares(inspect_share, len(images), distributed)
        _report([result for result in results if isinstance(result, InputError)], len(results), skip_unreadable)
        rows = [row for row, result in enumerate(results) if not isinstance(result, InputError)]
        if not rows:
            raise InputError("There are no readable photos with masks.")
        digests, pixels, turned, meanings = zip(*(results[row] for row in rows), strict=True)
        kept = Subset(masks, rows)
        _check_meanings(meanings, kept)
        counts = np.array(pixels)
        if _is_black_and_white(counts, legend, kept):
            legend = replace(legend, values=[0, IGNORED])
            counts = counts[:, [0, 2, 1]]
        if names := [source_name(images[row]) for row, alone in zip(rows, turned, strict=True) if alone]:
            warn(
                f"EXIF turns {len(names):,} photo(s) but not their masks, such as {names[0]!r}. The masks are taken to "
                "be drawn on the upright photos. If your tool showed the photos unturned, remove their EXIF rotation."
            )
        name, skipped = data_name(data, "unnamed"), len(results) - len(rows)
        return cls(name, Subset(images, rows), kept, list(digests), counts[:, :-1], skipped, legend)

    def __len__(self) -> int:
        return len(self.digests)

    def mask(self, row: int) -> np.ndarray:
        return decode_mask(self.masks[row], self.legend).ids

    def select(self, rows: Sequence[int]) -> "MaskedPhotos":
        return replace(
            self,
            images=Subset(self.images, rows),
            masks=Subset(self.masks, rows),
            digests=[self.digests[row] for row in rows],
            pixel_counts=self.pixel_counts[rows],
        )


def _inspect(image: ImageSource, mask: ImageSource, legend: Legend, losses: Losses) -> _Inspected:
    decoded = decode_mask(mask, legend)
    values = decoded.ids
    size = decode_image(image, losses=losses).size
    turned_alone = is_turned(image) and not is_turned(mask)
    if values.shape[::-1] != size:
        mend = (
            "Turn it as EXIF turns the photo." if turned_alone and values.shape == size else "Export it at that size."
        )
        raise InputError(
            f"The mask {source_name(mask)!r} has another size ({values.shape[1]}x{values.shape[0]}) than its upright "
            f"photo {source_name(image)!r} ({size[0]}x{size[1]}). {mend}"
        )
    counts = np.bincount(values.ravel(), minlength=IGNORED + 1)[[*range(legend.class_count), IGNORED]]
    return _Inspected((content_digest(image), content_digest(mask)), counts, turned_alone, decoded.meanings)


def _check_meanings(meanings: Sequence[dict[str, str]], masks: Sequence[ImageSource]) -> None:
    first_seen: dict[str, tuple[str, int]] = {}
    for row, found in enumerate(meanings):
        for sign, meaning in found.items():
            earlier, earlier_row = first_seen.setdefault(sign, (meaning, row))
            if earlier != meaning:
                raise InputError(
                    f"The masks' palettes differ: {sign} stands for {earlier} in {source_name(masks[earlier_row])!r}, "
                    f"and for {meaning} in {source_name(masks[row])!r}. If the colours tell the classes, list them as "
                    "lines of name:r,g,b. Otherwise, export all masks with one palette, or as grey PNGs of class ids."
                )


def _is_black_and_white(counts: np.ndarray, legend: Legend, masks: Sequence[ImageSource]) -> bool:
    """Whether 255 is the second of two classes. One mask cannot tell, as it may hold background and ignored pixels."""
    white = counts[:, -1] > 0
    objects = counts[:, int(legend.class_count > 1) : -1].any(axis=1)
    if not white.any():
        return False
    may_be_class = legend.class_count == 2 and not legend.values and not legend.colours
    mend = f"If white is a class, give the list as lines of value and name, such as 0,background and {IGNORED},object."
    if not objects.any():
        if may_be_class:
            return True
        held = f"0 and {IGNORED}" if counts[:, 0].any() else IGNORED
        raise InputError(f"The masks hold only {held}, and {IGNORED} means ignored. {mend}")
    if may_be_class and not (white & objects).any():
        raise InputError(
            f"{source_name(masks[int(objects.argmax())])!r} holds 1 and no {IGNORED}, and "
            f"{source_name(masks[int(white.argmax())])!r} holds {IGNORED} and no 1. If both mark the object, use one "
            f"value in all masks. If {IGNORED} is to be ignored, list the classes as value,name, with {IGNORED},void."
        )
    return False


def _report(faults: list[InputError], total: int, skip_unreadable: bool) -> None:
    if not faults:
        return
    listing = "".join(f"\n  {fault}" for fault in faults[:_FAULTS_SHOWN])
    listing += f"\n  and {len(faults) - _FAULTS_SHOWN:,} more" * (len(faults) > _FAULTS_SHOWN)
    count = f"{len(faults):,} of {total:,} photos with masks"
    if not all(isinstance(fault, UnreadableImageError) for fault in faults):
        raise InputError(f"Cannot use {count}:{listing}")
    if not skip_unreadable:
        raise InputError(
            f"Cannot read {count}:{listing}\n"
            "Replace or remove them, or pass --skip-unreadable (skip_unreadable=True in Python)."
        )
    warn(f"Skipped {count} as unreadable:{listing}")
