"""Masks and thumbnails that lie among a classifier's photos. A name raises the question, and the pixels answer it."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..errors import quoted, warn
from ..images.decoding import UnreadableImageError, decode_image, decode_values, upright_size
from ..images.threads import THREADS, map_ahead

_MASK = r"masks?|seg|segmentations?|segmentationclass|gt|ground[ _-]?truths?|labels?|annotations?|trimaps?|mattes?"
_THUMBNAIL = r"thumbs?|thumbnails?|tn|previews?|small|\d+x\d+"
_MARK = rf"(?:(?P<mask>{_MASK})|(?P<thumbnail>{_THUMBNAIL}))"
_MARKED_STEMS = (
    re.compile(rf"(?P<photo>.+?)[ _.-]+{_MARK}(?:[ _-]?\d+)?"),
    re.compile(rf"{_MARK}[ _.-]+(?P<photo>.+)"),
)
_MARKED_FOLDER = re.compile(rf"(?:.*[ _.-])?{_MARK}")
# In a mask, at least this share of the pixels equal their neighbour.
FLAT_SHARE = 0.8
# A thumbnail differs from its photo by at most this many of 255 levels, on average.
SAME_PICTURE_LEVELS = 4
# A folder that could be a class is judged by this many of its files, each against this many namesakes.
MOST_TRIED = 20


def without_companions(root: Path, classes: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """The classes with their photos alone. One warning names what is left out."""
    left_out: list[Path] = []
    kept = {}
    for name, images in classes.items():
        if _is_companion_folder(name, classes):
            left_out += images
        else:
            companions = _companions(root / name, images)
            left_out += sorted(companions)
            kept[name] = [image for image in images if image not in companions]
    if left_out:
        warn(
            f"Left out {len(left_out):,} mask(s) or thumbnail(s) of other photos in {str(root)!r}: "
            f"{quoted([str(path.relative_to(root)) for path in left_out])}. "
            "If they are photos to use, rename them, or give a table of file and label."
        )
    return kept


def _companions(folder: Path, images: list[Path]) -> set[Path]:
    depth = len(folder.parts)
    kinds = {image: _kind(image, image.parts[depth:-1]) for image in images}
    photos = _by_stem([image for image in images if kinds[image] is None])
    if not photos:
        return set()

    def is_companion(image: Path) -> bool:
        namesakes = photos.get(_photo_stem(image), [])
        if kinds[image] == "mask":
            return (bool(namesakes) or image.parent != folder) and _is_flat(image)
        if kinds[image] == "thumbnail":
            return any(_is_thumbnail_of(image, photo) for photo in namesakes[:MOST_TRIED])
        return _is_label_map(image) and not all(map(_is_flat, beside(image)))

    def beside(image: Path) -> list[Path]:
        """As 1.jpg is for 1.png."""
        return [other for other in by_name[image.with_suffix("")] if other != image]

    by_name = defaultdict(list)
    for image in images:
        by_name[image.with_suffix("")].append(image)
    suspects = [image for image in images if kinds[image] or beside(image)]
    verdicts = map_ahead(is_companion, suspects, THREADS)
    return {image for image, verdict in zip(suspects, verdicts, strict=True) if verdict}


def _is_companion_folder(name: str, classes: dict[str, list[Path]]) -> bool:
    """A class may be called "mask" or "thumbs", so the files must belong to photos of the other classes."""
    mark = _MARKED_FOLDER.fullmatch(name.lower())
    if not mark or not classes[name]:
        return False
    photos = _by_stem([image for other, images in classes.items() if other != name for image in images])
    belongs = _is_mask_of if mark["mask"] else _is_thumbnail_of
    return all(
        any(belongs(image, photo) for photo in photos.get(_photo_stem(image), [])[:MOST_TRIED])
        for image in classes[name][:MOST_TRIED]
    )


def _by_stem(images: list[Path]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for image in images:
        found[image.stem.lower()].append(image)
    return found


def _marked_stem(image: Path) -> re.Match | None:
    return next(filter(None, (pattern.fullmatch(image.stem.lower()) for pattern in _MARKED_STEMS)), None)


def _photo_stem(image: Path) -> str:
    mark = _marked_stem(image)
    return mark["photo"] if mark else image.stem.lower()


def _kind(image: Path, folders: tuple[str, ...]) -> str | None:
    """What the names of the file and of its folders inside the class say that it is."""
    for mark in (_marked_stem(image), *(_MARKED_FOLDER.fullmatch(name.lower()) for name in folders)):
        if mark:
            return "mask" if mark["mask"] else "thumbnail"
    return None


def _is_mask_of(image: Path, photo: Path) -> bool:
    return _is_label_map(image) and not _is_flat(photo) and _area(image) == _area(photo)


def _is_thumbnail_of(image: Path, photo: Path) -> bool:
    """It shows the whole photo, or its middle."""
    if not 0 < _area(image) < _area(photo):
        return False
    try:
        small = decode_image(image, 64)
        large = decode_image(photo, 64)
    except UnreadableImageError:
        return False
    return _look_alike(small, large) or _look_alike(small, ImageOps.fit(large, small.size))


def _look_alike(first: Image.Image, second: Image.Image) -> bool:
    one, other = (np.asarray(each.resize((8, 8), Image.Resampling.BOX), int) for each in (first, second))
    return bool(np.abs(one - other).mean() <= SAME_PICTURE_LEVELS)


def _area(image: Path) -> int:
    try:
        width, height = upright_size(image)
    except UnreadableImageError:
        return 0
    return width * height


def _stored_values(image: Path) -> Image.Image | None:
    """An unreadable file stays among the photos, and is named when they are checked."""
    try:
        return decode_values(image)[0]
    except UnreadableImageError:
        return None


def _is_flat(image: Path) -> bool:
    stored = _stored_values(image)
    if stored is None or stored.width < 2:
        return False
    values = np.atleast_3d(np.asarray(stored))
    return bool((values[:, 1:] == values[:, :-1]).all(2).mean() >= FLAT_SHARE)


def _is_label_map(image: Path) -> bool:
    """Where the file's own name says nothing, being flat is not enough: a product on white is flat too."""
    stored = _stored_values(image)
    return stored is not None and stored.convert("RGB").getcolors(32) is not None and _is_flat(image)
