"""The one way from an image source to upright 8-bit RGB pixels."""

import base64
import hashlib
import io
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import InputError, shortened
from .losses import NARROW, Losses, is_deep, is_narrow, shown_otherwise, unread_parts
from .pixels import image_from_array, is_array, to_rgb
from .urls import Url, is_url

if TYPE_CHECKING:
    import torch

ImageSource: TypeAlias = Union[
    str, os.PathLike, Image.Image, np.ndarray, "torch.Tensor", bytes, IO[bytes], Mapping[str, Any], Url, "Taken"
]
"""One image: a path, a PIL image, an array, a file's bytes, an open file, a data URI, or a `datasets` cell."""

MAX_PIXELS = 250_000_000

# Pillow's limit is one for the whole process, guards `crop` as well as `open`, and is below what phones now take.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

pillow_heif.register_heif_opener()
Image.init()
# Raster formats only: for EPS, Pillow would run Ghostscript on the file.
_FORMATS: list[str] = [
    name
    for name in ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "HEIF", "JPEG2000", "PPM")
    if name in Image.OPEN
]

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_BLOCK = 8
# A data URI; or bare base64, known by how JPEG, PNG, GIF and WebP files start.
_BASE64 = re.compile(r"data:[\w/+.;=-]*;base64,|(?=(?:/9j/|iVBORw0KGgo|R0lGOD|UklGR)[\w+/]{16})", re.I)
_TOO_LARGE = "it is over the limit of {} megapixels; scale it down"
# A caller's image may still be tied to its file, and may be handed to several threads at once.
_CALLERS_IMAGES = threading.Lock()


class UnreadableImageError(InputError):
    """An image that is missing, damaged, too large or no image at all."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return shortened(f"Cannot read {self.name!r}: {self.reason}.")


@dataclass(eq=False)
class Taken:
    """An image in memory as it was when it was handed over. The caller may since have changed or closed `given`."""

    given: Any
    content: Any
    """A copy, or the error that copying met."""


def taken(image: Any) -> ImageSource:
    """A source that stays as it is now. Paths and bytes already do."""
    if isinstance(image, str | bytes | os.PathLike | Url | Taken):
        return image
    try:
        content = _content(image)
        if isinstance(content, Image.Image) or is_array(content):
            loaded, orientation = _in_memory(content)
            content = loaded.copy()
            content.format, content.getexif()[ExifTags.Base.Orientation] = loaded.format, orientation
        return Taken(image, content)
    except Exception as error:  # It is raised when the image's turn comes, as that of a file would be.
        return Taken(image, error)


def as_given(source: ImageSource) -> Any:
    return source.given if isinstance(source, Taken) else source


def decode_image(
    source: ImageSource, min_side: int | None = None, max_pixels: int = MAX_PIXELS, losses: Losses | None = None
) -> Image.Image:
    """A new, upright, 8-bit RGB image with no metadata.

    With `min_side`, a large image shrinks by a whole factor that leaves its short side at least that long.
    `max_pixels` bounds what a file is decoded to, which for a large JPEG is less than it holds.
    `losses` is told of what the result lacks.
    """
    with _naming_faults(source):
        content = _content(source)
        if isinstance(content, str | bytes):
            with _opened(content) as opened:
                if min_side and opened.format in ("JPEG", "MPO") and min(opened.size) >= _JPEG_BLOCK * min_side:
                    opened.draft(None, (opened.width // _JPEG_BLOCK, opened.height // _JPEG_BLOCK))
                _check_size(opened, max_pixels)
                deep = losses and is_deep(opened)
                opened.load()
                image, orientation = to_rgb(opened), _orientation(opened)
                lost = shown_otherwise(opened, image) + unread_parts(opened) if losses else []
        else:
            loaded, orientation = _in_memory(content)
            image = to_rgb(loaded)
            deep = losses and is_deep(loaded)
            lost = shown_otherwise(loaded, image) if losses else []
        lost += [NARROW] if deep and is_narrow(image) else []
        # A step of 8 averages the same blocks as the JPEG draft, so a file and its pixels in memory shrink alike.
        while min_side and (factor := min(image.size) // min_side) >= 2:
            image = image.reduce(min(factor, _JPEG_BLOCK))
        if orientation in _UPRIGHT:
            image = image.transpose(_UPRIGHT[orientation])
        image.info = {}  # Or a second decoding would turn it again.
    if losses:
        for kind in lost:
            losses.note(kind, source_name(source))
    return image


def decode_values(source: ImageSource) -> tuple[Image.Image, str | None]:
    """An upright image in the mode that it was stored in, and its file format."""
    with _naming_faults(source):
        content = _content(source)
        if isinstance(content, str | bytes):
            with _opened(content) as opened:
                image, orientation, kind = opened.copy(), _orientation(opened), opened.format
        else:
            image, orientation = _in_memory(content)
            kind = image.format
        return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image, kind


def is_turned(source: ImageSource) -> bool:
    """Whether EXIF rotates or mirrors the stored pixels."""
    with _naming_faults(source):
        content = _content(source)
        if not isinstance(content, str | bytes):
            return isinstance(content, Image.Image) and _in_memory(content)[1] in _UPRIGHT
        with _opened(content) as opened:
            return _orientation(opened) in _UPRIGHT


def upright_size(source: ImageSource) -> tuple[int, int]:
    """The width and height, from the header where the source is a file."""
    with _naming_faults(source):
        content = _content(source)
        if isinstance(content, str | bytes):
            file = io.BytesIO(content) if isinstance(content, bytes) else content
            with Image.open(file, formats=_FORMATS) as header:
                width, height = header.size
                # Pillow gives a TIFF's size upright, and would decode a PNG to look for EXIF data at its end.
                orientation = _orientation(header) if "exif" in header.info else 1
        else:
            image, orientation = _in_memory(content)
            width, height = image.size
        return (height, width) if orientation in (5, 6, 7, 8) else (width, height)


@contextmanager
def _opened(content: str | bytes) -> Iterator[Image.Image]:
    with Image.open(io.BytesIO(content) if isinstance(content, bytes) else content, formats=_FORMATS) as opened:
        _check_size(opened)
        yield opened


def has_image_header(path: str | os.PathLike) -> bool:
    """Whether a file starts like an image in a format that `decode_image` reads."""
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:
        return False


def source_path(source: ImageSource) -> str | None:
    """The local file that holds the image, if it is one."""
    stored = _unwrapped(source)
    return stored if isinstance(stored, str) and not _BASE64.match(stored) else None


def source_name(source: ImageSource) -> str:
    """What to call an image in a message."""
    source = as_given(source)
    content = _unwrapped(source)
    if isinstance(source, Mapping) and source.get("path"):
        return shortened(str(source["path"]))
    if isinstance(content, str | Url):
        return source_path(content) or (str(content) if isinstance(content, Url) else "<base64 text>")
    if isinstance(content, bytes | bytearray | memoryview):
        return f"<{len(content):,} bytes>"
    if hasattr(content, "read") and isinstance(getattr(content, "name", None), str):
        return content.name
    if isinstance(content, Image.Image):
        return os.fsdecode(getattr(content, "filename", "")) or f"<{content.width}x{content.height} image>"
    return f"<array of shape {tuple(content.shape)}>" if is_array(content) else f"<{type(content).__name__}>"


def content_digest(source: ImageSource) -> str:
    """The SHA-256 of a file's bytes, or of all that decides the pixels of an image in memory."""
    with _naming_faults(source):
        content = _content(source)
        if isinstance(content, bytes):
            return hashlib.sha256(content).hexdigest()
        if isinstance(content, str):
            with open(content, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        image, orientation = _in_memory(content)
        header = (image.mode, image.size, image.getpalette(None), image.info.get("transparency"), orientation)
        digest = hashlib.sha256(repr(header).encode())
        digest.update(image.tobytes())
        return digest.hexdigest()


def _unwrapped(source: Any) -> Any:
    """What holds the image, with a path as `str`. Nothing is read."""
    if isinstance(source, Taken):
        return source.content
    if isinstance(source, Mapping):
        source = source.get("path") if source.get("bytes") is None else source["bytes"]
    return os.fsdecode(source) if isinstance(source, os.PathLike) else source


def _content(source: Any) -> Any:
    """A path as `str`, a file's content as `bytes`, all else as it came."""
    stored = _unwrapped(source)
    if isinstance(stored, Exception):
        raise stored
    if isinstance(stored, Url):
        return stored.content
    if is_url(stored):
        raise ValueError("URLs are fetched only where they are given to the pipeline or to `predict` in a terminal")
    if isinstance(stored, str) and (start := _BASE64.match(stored)):
        return base64.b64decode(stored[start.end() :] + "==")
    if hasattr(stored, "read"):
        if hasattr(stored, "seekable") and stored.seekable():
            stored.seek(0)  # as Pillow does
        if not isinstance(stored := stored.read(), bytes):
            raise ValueError("it is open as text; open it with 'rb'")
    return bytes(stored) if isinstance(stored, bytearray | memoryview) else stored


def _in_memory(content: Any) -> tuple[Image.Image, int]:
    """A PIL image or an array as a loaded image, and its EXIF orientation."""
    if is_array(content):
        content = image_from_array(content)
    if not isinstance(content, Image.Image):
        raise ValueError("it is not a path, a PIL image, an array or the bytes of an image file")
    _check_size(content)
    with _CALLERS_IMAGES:
        content.load()
        return content, _orientation(content)


def _check_size(image: Image.Image, max_pixels: int = MAX_PIXELS) -> None:
    if image.width * image.height > max_pixels:
        raise ValueError(_TOO_LARGE.format(max_pixels // 10**6))
    if min(image.size) == 0:
        raise ValueError("it has no pixels")


def _orientation(image: Image.Image) -> int:
    """Read after loading, when Pillow has turned a TIFF by itself and dropped the tag.

    `ImageOps.exif_transpose` also writes the tags back, and so fails on damage to any one of them.
    """
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1


@contextmanager
def _naming_faults(source: ImageSource) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise nearly every kind of exception on damaged files.
        raise UnreadableImageError(source_name(source), _reason(error)) from error


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "there is no such file"
    if isinstance(error, UnidentifiedImageError):
        return "it is damaged, or not an image in a supported format"
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return _TOO_LARGE.format(MAX_PIXELS // 10**6)
    return " ".join((getattr(error, "strerror", None) or str(error) or type(error).__name__).split()).rstrip(".")
