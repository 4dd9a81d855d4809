"""Photos with their masks, checked before long work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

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
from .loading import load_masked_images
from .masks import decode_mask

_FAULTS_SHOWN = 10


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
    colours: list[str] | None = None

    @classmethod
    def of(
        cls,
        data: Any,
        class_count: int,
        skip_unreadable: bool = False,
        distributed: bool = False,
        colours: list[str] | None = None,
    ) -> "MaskedPhotos":
        """With `distributed`, the processes of a distributed run each check a part."""
        data, losses = load_masked_images(data), Losses()
        images, masks = image_sources(data["image"]), image_sources(data["mask"])

        def inspect(row: int) -> Any:
            try:
                return _inspect(images[row], masks[row], class_count, colours, losses)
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
        digests, counts, turned = zip(*(results[row] for row in rows), strict=True)
        _check_values(np.sum(counts, axis=0), class_count)
        if names := [source_name(images[row]) for row, alone in zip(rows, turned, strict=True) if alone]:
            warn(
                f"EXIF turns {len(names):,} photo(s) but not their masks, such as {names[0]!r}. The masks are taken to "
                "be drawn on the upright photos. If your tool showed the photos unturned, remove their EXIF rotation."
            )
        name, skipped = data_name(data, "unnamed"), len(results) - len(rows)
        return cls(
            name, Subset(images, rows), Subset(masks, rows), list(digests), np.array(counts)[:, :-1], skipped, colours
        )

    def __len__(self) -> int:
        return len(self.digests)

    def mask(self, row: int) -> np.ndarray:
        return decode_mask(self.masks[row], self.pixel_counts.shape[1], self.colours)

    def select(self, rows: Sequence[int]) -> "MaskedPhotos":
        return replace(
            self,
            images=Subset(self.images, rows),
            masks=Subset(self.masks, rows),
            digests=[self.digests[row] for row in rows],
            pixel_counts=self.pixel_counts[rows],
        )


def _inspect(
    image: ImageSource, mask: ImageSource, class_count: int, colours: list[str] | None, losses: Losses
) -> tuple[tuple[str, str], np.ndarray, bool]:
    """The digests; the pixels of each class, and then the ignored ones; and whether the photo alone is turned."""
    values, size = decode_mask(mask, class_count, colours), decode_image(image, losses=losses).size
    turned_alone = is_turned(image) and not is_turned(mask)
    if values.shape[::-1] != size:
        mend = (
            "Turn it as EXIF turns the photo." if turned_alone and values.shape == size else "Export it at that size."
        )
        raise InputError(
            f"The mask {source_name(mask)!r} has another size ({values.shape[1]}x{values.shape[0]}) than its upright "
            f"photo {source_name(image)!r} ({size[0]}x{size[1]}). {mend}"
        )
    counts = np.bincount(values.ravel(), minlength=IGNORED + 1)[[*range(class_count), IGNORED]]
    return (content_digest(image), content_digest(mask)), counts, turned_alone


def _check_values(counts: np.ndarray, class_count: int) -> None:
    if counts[-1] and not counts[int(class_count > 1) : -1].any():
        raise InputError(
            f"The masks hold only {'0 and ' * bool(counts[0])}{IGNORED}, and {IGNORED} means ignored. In "
            "black-and-white masks, give the object its class id, such as 1, instead."
        )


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
