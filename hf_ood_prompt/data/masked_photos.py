"""Photos with their masks: from `images/` and `masks/` folders or a data set, and checked before long work."""

import os
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from ..distributed import map_shares
from ..errors import InputError, check_choice, some, warn
from ..progress import progress_bar
from . import loading
from .class_list import IGNORED
from .decoding import ImageSource, UnreadableImageError, content_digest, decode_image, source_name
from .embedding import THREADS, Subset, map_ahead
from .folders import SPLIT_NAMES, images_in_folder, subfolders
from .image_set import data_name
from .masks import decode_mask
from .sources import image_sources

_COLUMNS = {
    "image": ("image", "img", "pixel_values"),
    "mask": ("mask", "segmentation", "segmentation_mask", "annotation", "label"),
}
_FAULTS_SHOWN = 10


def load_masked_images(
    data: str | os.PathLike | datasets.Dataset | datasets.DatasetDict,
    *,
    split: str | None = None,
    image_column: str | None = None,
    mask_column: str | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    default_split: str = "train",
) -> datasets.Dataset:
    """Load photos and their masks as a data set with the columns "image" and "mask". Decodes nothing.

    `data` is a folder with `images/` and `masks/`, whose files have the same names up to the extension; a Hub id; or a
    loaded data set. The other arguments are those of `load_images`.
    """
    if isinstance(data, str | os.PathLike) and not loading.is_hub_id(data):
        root = loading.existing(data)
        root = root if split is None else loading.split_folder(root, split)
        columns = dict(zip(_COLUMNS, map(loading.file_column, _pair_files(root)), strict=True))
        features = datasets.Features({name: datasets.Image() for name in columns})
        info = datasets.DatasetInfo(features=features, dataset_name=loading.short_name(root))
        return datasets.Dataset(pa.table(columns), info=info)
    loaded, name = loading.open_split(data, split, default_split, revision, token)
    chosen = [_column(loaded, "image", image_column), _column(loaded, "mask", mask_column)]
    if chosen[0] == chosen[1]:
        raise InputError(f"The column {chosen[0]!r} cannot hold both the photos and the masks.")
    dataset = loaded.select_columns(chosen).with_format(None)
    dataset = dataset.rename_columns({old: new for old, new in zip(chosen, _COLUMNS, strict=True) if old != new})
    dataset.info.dataset_name = name
    return dataset


def _column(dataset: datasets.Dataset, role: str, given: str | None) -> str:
    if given:
        check_choice(f"{role} column", given, dataset.column_names)
        return given
    for wanted in _COLUMNS[role]:
        for name, feature in dataset.features.items():
            if name.lower() == wanted and not isinstance(feature, datasets.ClassLabel):
                return name
    raise InputError(
        f"Cannot tell which of the columns {some(dataset.column_names, 10)} holds the {role}s. "
        f"Choose with --{role}-column ({role}_column= in Python)."
    )


def _pair_files(root: Path) -> tuple[list[Path], list[Path]]:
    inside = {folder.name.lower(): folder for folder in subfolders(root)}
    if missing := [name for name in ("images", "masks") if name not in inside]:
        splits = [folder for name, folder in inside.items() if name in SPLIT_NAMES]
        mend = f"It holds splits: give one, such as {str(splits[-1])!r}." if splits else "Put both side by side."
        raise InputError(f"{str(root)!r} needs the folders images/ and masks/, and lacks {some(missing)}. {mend}")
    images, masks = _by_stem(inside["images"]), _by_stem(inside["masks"])
    if unmasked := [str(path.relative_to(root)) for stem, path in images.items() if stem not in masks]:
        raise InputError(
            f"The mask is missing for {some(unmasked)} in {str(root)!r}. Give each photo a mask of the same name, "
            f"such as masks/{next(stem for stem in images if stem not in masks)}.png, or take the photo out."
        )
    if unused := [str(path.relative_to(root)) for stem, path in masks.items() if stem not in images]:
        warn(f"Left out {len(unused):,} mask(s) without a photo of the same name: {some(unused)}.")
    return list(images.values()), [masks[stem] for stem in images]


def _by_stem(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in images_in_folder(folder):
        stem = unicodedata.normalize("NFC", path.relative_to(folder).with_suffix("").as_posix())
        if found.setdefault(stem, path) != path:
            raise InputError(
                f"{str(found[stem])!r} and {str(path)!r} differ only in their extension, so photos and masks cannot be "
                "paired. Rename or remove one."
            )
    return found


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

    @classmethod
    def of(cls, data: Any, class_count: int, skip_unreadable: bool = False, shared: bool = False) -> "MaskedPhotos":
        """With `shared`, the processes of a distributed run each check a part."""
        if not {"image", "mask"} <= set(getattr(data, "features", ())):
            data = load_masked_images(data)
        images, masks = image_sources(data["image"]), image_sources(data["mask"])

        def inspect(row: int) -> Any:
            try:
                mask, size = decode_mask(masks[row], class_count), decode_image(images[row]).size
                if mask.shape[::-1] != size:
                    raise InputError(
                        f"The mask {source_name(masks[row])!r} has another size ({mask.shape[1]}x{mask.shape[0]}) than "
                        f"its upright photo {source_name(images[row])!r} ({size[0]}x{size[1]}). Export it at that size."
                    )
                counts = np.bincount(mask.ravel(), minlength=IGNORED)[:class_count]
                return (content_digest(images[row]), content_digest(masks[row])), counts
            except InputError as error:
                return error

        def inspect_share(rows: range) -> list[Any]:
            with ThreadPoolExecutor(THREADS) as pool, progress_bar("Checking masks", len(rows), "photo") as bar:
                return [(found, bar.update())[0] for found in map_ahead(pool, inspect, rows, THREADS)]

        results = map_shares(inspect_share, len(images), shared)
        _report([result for result in results if isinstance(result, InputError)], len(results), skip_unreadable)
        rows = [row for row, result in enumerate(results) if not isinstance(result, InputError)]
        if not rows:
            raise InputError("There are no readable photos with masks.")
        digests, counts = zip(*(results[row] for row in rows), strict=True)
        name, skipped = data_name(data, "unnamed"), len(results) - len(rows)
        return cls(name, Subset(images, rows), Subset(masks, rows), list(digests), np.array(counts), skipped)

    def __len__(self) -> int:
        return len(self.digests)

    def mask(self, row: int) -> np.ndarray:
        return decode_mask(self.masks[row], self.pixel_counts.shape[1])

    def select(self, rows: Sequence[int]) -> "MaskedPhotos":
        return replace(
            self,
            images=Subset(self.images, rows),
            masks=Subset(self.masks, rows),
            digests=[self.digests[row] for row in rows],
            pixel_counts=self.pixel_counts[rows],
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
