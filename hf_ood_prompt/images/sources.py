"""One image or many, in any container, as a sequence that decodes nothing."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from PIL import Image

from ..errors import InputError, quoted, warn
from ..progress import progress_bar
from .archives import is_archive
from .decoding import ImageSource, Taken, UnreadableImageError, decode_image, source_name, source_path, taken
from .files import images_in_folder
from .losses import Losses
from .pixels import is_array
from .threads import THREADS, map_ahead
from .urls import Url

Images: TypeAlias = ImageSource | Iterable[Any]
"""One image or many: also a folder or zip, a batch array, a `datasets.Dataset` or its column, or any iterable."""

T = TypeVar("T")

_SINGLE = (bytes, bytearray, memoryview, Image.Image, Mapping, Url, Taken)
_CHECK_SIDE = 16
_FAULTS_SHOWN = 10


class _Fault(NamedTuple):
    message: str


class _StoredColumn(Sequence[ImageSource]):
    """A `datasets` column, read a row at a time as it is stored, so that `decode_image` does the decoding."""

    def __init__(self, dataset: Any, name: str) -> None:
        self._table = dataset.select_columns(name).with_format("arrow")

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index]
        if isinstance(rows, range):
            return [self[row] for row in rows]
        value = self._table[rows].column(0)[0].as_py()
        path = isinstance(value, dict) and source_path(value)
        if path and path.startswith(("zip://", "hf://")) and "::http" not in path.lower():
            return _with_bytes(value)
        return np.asarray(value) if isinstance(value, list) else value


def _with_bytes(stored: dict[str, Any]) -> dict[str, Any]:
    """Some Hub data sets leave their images inside an archive or a repository, under paths that `datasets` opens."""
    from datasets.utils.file_utils import xopen

    try:
        with xopen(stored["path"], "rb") as file:
            return {**stored, "bytes": file.read()}
    except OSError:
        return stored  # Decoding then names it as missing, like any other lost file.


def image_sources(images: Any) -> Sequence[ImageSource]:
    """The images in one source, a folder, a batch array, a `Dataset`, its column, or an iterable of sources."""
    sources = each_image(images)
    return sources if isinstance(sources, Sequence) else list(sources)


def each_image(images: Any, keep_going: bool = False) -> Iterable[ImageSource]:
    """As `image_sources`, but an iterator is read as the result is. Each image is taken before the next is asked for.

    With `keep_going`, a folder without readable images comes as one unreadable image.
    """
    if isinstance(images, _StoredColumn):
        return images
    # Whoever holds a Dataset has imported the library, and the others need not wait for it.
    if datasets := sys.modules.get("datasets"):
        if isinstance(images, datasets.DatasetDict | datasets.IterableDatasetDict):
            raise InputError(f"This data set has the splits {quoted(list(images))}. Give one of them.")
        if isinstance(images, datasets.IterableDataset):
            images = undecoded(images)
        if isinstance(images, datasets.Dataset):
            if "image" not in images.column_names:
                raise InputError(
                    f"The data set has no 'image' column, only {quoted(images.column_names)}. Rename the right one."
                )
            images = images["image"]
        if isinstance(images, datasets.Column):
            plain = isinstance(images.source, datasets.Dataset) and images.source.format["type"] != "custom"
            # A transform that the caller has set is part of their images.
            return _StoredColumn(images.source, images.column_name) if plain else images
    if is_one_image(images) or isinstance(images, str | os.PathLike):
        images = [images]
    if not isinstance(images, Iterable) and not hasattr(images, "__getitem__"):
        raise InputError(f"Expected images (paths, PIL images, arrays or a data set), not {type(images).__name__}.")
    sources = _taken_in_turn(images, keep_going)
    return list(sources) if isinstance(images, Sized) else sources


def _taken_in_turn(images: Iterable[Any], keep_going: bool) -> Iterator[ImageSource]:
    for image in images:
        if isinstance(image, str | os.PathLike) and not is_one_image(image):
            try:
                yield from images_in_folder(Path(image))
            except InputError as error:
                if not keep_going:
                    raise
                yield Taken(image, error)
        else:
            yield taken(image["image"] if isinstance(image, Mapping) and "image" in image else image)


def undecoded(stream: Any) -> Any:
    """An `IterableDataset` whose images come as they are stored, so that they are decoded like any other."""
    from datasets import Image as ImageFeature

    for name, feature in (stream.features or {}).items():
        if isinstance(feature, ImageFeature):
            stream = stream.cast_column(name, ImageFeature(decode=False))
    return stream


def is_one_image(images: Any) -> bool:
    """Whether the input stands for a single image, rather than for a collection of any size."""
    if isinstance(images, str | os.PathLike):
        return not (os.path.isdir(images) or is_archive(images))
    if is_array(images):
        return images.ndim < 4 and images.dtype != object and getattr(images.dtype, "kind", "") != "U"
    return hasattr(images, "read") or isinstance(images, _SINGLE)


def readable_rows(
    sources: Sequence[ImageSource], rows: Iterable[int], skip_unreadable: bool, distributed: bool = False
) -> list[int]:
    """Decode the rows before long work starts, and return those that can be read.

    With `distributed`, the processes of a distributed run each check a part.
    """
    found = look_at_readable(sources, rows, lambda image: None, _CHECK_SIDE, skip_unreadable, distributed)
    return [row for row, _ in found]


def look_at_readable(
    sources: Sequence[ImageSource],
    rows: Iterable[int],
    look: Callable[[Image.Image], T],
    min_side: int,
    skip_unreadable: bool,
    distributed: bool = False,
) -> list[tuple[int, T]]:
    """As `readable_rows`. Each row comes with what `look` makes of its image, which saves decoding that again."""
    from ..distributed import map_shares  # which imports torch

    wanted = [int(row) for row in rows]
    losses = Losses()

    def check(row: int) -> T | _Fault:
        source = sources[row]
        try:
            image = decode_image(source, min_side=min_side, losses=losses)
        except UnreadableImageError as error:
            where = "" if source_path(source) else f" in row {row}"
            return _Fault(f"{source_name(source)!r}{where}: {error.reason}")
        return look(image)

    def check_share(share: range) -> list[T | _Fault]:
        results = []
        with progress_bar("Checking images", len(share), "image") as bar:
            for result in map_ahead(check, [wanted[index] for index in share], 4 * THREADS):
                results.append(result)
                bar.update()
        return results

    results = map_shares(check_share, len(wanted), distributed)
    faults = [result.message for result in results if isinstance(result, _Fault)]
    if faults:
        _report(faults, len(wanted), skip_unreadable)
    return [(row, result) for row, result in zip(wanted, results, strict=True) if not isinstance(result, _Fault)]


def _report(faults: list[str], total: int, skip_unreadable: bool) -> None:
    count = f"{len(faults):,} of {total:,} images"
    listing = "".join(f"\n  {fault}" for fault in faults[:_FAULTS_SHOWN])
    if len(faults) > _FAULTS_SHOWN:
        listing += f"\n  and {len(faults) - _FAULTS_SHOWN:,} more"
    if not skip_unreadable:
        raise InputError(
            f"Cannot read {count}:{listing}\n"
            "Replace or remove them, or pass --skip-unreadable (skip_unreadable=True in Python)."
        )
    warn(f"Skipped {count} as unreadable:{listing}")
