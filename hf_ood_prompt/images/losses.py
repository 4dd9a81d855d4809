"""What is lost when a file becomes one 8-bit RGB picture, and telling the user of it."""

import io
import re
import threading
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

from ..errors import warn

FRAMES = (
    "{} holds several pages or frames, and only the first (or the main one) is read. "
    "To use the others, save each as a file of its own."
)
CHANNELS = "{} has more channels than grey or red, green and blue, and the others are not read."
NARROW = (
    "{} has 16-bit or floating-point pixels that use only a narrow range of the possible values. The full range is "
    "mapped to 256 levels, so the model sees almost no contrast. Stretch the values of all your images by the same "
    'rule, and save them with 8 bits. The manual\'s page "Give it photos" shows how.'
)
INVISIBLE = (
    "{} is white or empty on a transparent background. Transparent parts become white, so the model sees a blank "
    "picture. Lay all such images on a dark background, for training and for predictions."
)
COLOURS = (
    "{} has a colour profile, gamma or inverted grey scale that a viewer applies and the model does not, so the model "
    "sees clearly other colours than you do. Convert such images to sRGB, for training and for predictions."
)
# Of 255 levels: the darkest that still passes for white, and the mean change that makes colours clearly other ones.
NEARLY_WHITE = 240
CLEAR_CHANGE = 12
DEEP = "had more than 8 bits"  # a key of `Image.info`
FEWEST_LEVELS = 32
_SAMPLE = (16, 16)
_PHOTOMETRIC = ExifTags.Base.PhotometricInterpretation
_PREVIEW_OR_MASK = 0b101  # of a TIFF page's type


class Losses:
    """Warns of each kind of loss once, for the images of one call."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.kinds: set[str] = set()
        self._lock = threading.Lock()

    def note(self, kind: str, name: str) -> None:
        with self._lock:
            if not (self.quiet or kind in self.kinds):
                warn(f"{kind.format(repr(name))} This is said once, but may be true of other images too.")
            self.kinds.add(kind)


def is_deep(image: Image.Image) -> bool:
    """Ask before loading a file: Pillow then brings 16-bit colour to 8 bits, and forgets it."""
    if image.mode == "I":
        return bool(np.asarray(image).max() > 255)
    is_colour = any(re.search(r";16[BLN]", str(tile.args)) for tile in getattr(image, "tile", ()))
    return is_colour or image.mode.startswith(("I;16", "F")) or DEEP in image.info


def is_narrow(rgb: Image.Image) -> bool:
    """A few hot or dead pixels do not count as contrast."""
    shares = np.cumsum(np.reshape(rgb.histogram(), (3, 256)), axis=1) / (rgb.width * rgb.height)
    return bool(((shares > 0.001) & (shares < 0.999)).sum(1).max() < FEWEST_LEVELS)


def shown_otherwise(stored: Image.Image, rgb: Image.Image) -> list[str]:
    """How a viewer's picture differs from `rgb`. Decoding stays as it is, so that saved models keep their decisions."""
    found = []
    if stored.has_transparency_data and _vanishes(stored, rgb):
        found.append(INVISIBLE)
    if _change_in_a_viewer(stored, rgb) > CLEAR_CHANGE:
        found.append(COLOURS)
    return found


def _vanishes(stored: Image.Image, rgb: Image.Image) -> bool:
    if np.reshape(rgb.histogram(), (3, 256))[:, :NEARLY_WHITE].any():
        return False
    return bool(np.asarray(stored.convert("RGBA").getchannel("A")).min() < 255)


def _change_in_a_viewer(stored: Image.Image, rgb: Image.Image) -> float:
    """The mean change of some pixels, in levels."""
    profile = stored.info.get("icc_profile")
    gamma = None if "srgb" in stored.info else stored.info.get("gamma")
    # Pillow inverts a TIFF whose 0 is white only if it has up to 8 bits.
    is_inverted = stored.mode.startswith("I;16") and getattr(stored, "tag_v2", {}).get(_PHOTOMETRIC) == 0
    if not (profile or gamma or is_inverted):
        return 0
    seen = np.asarray(rgb.resize(_SAMPLE, Image.Resampling.NEAREST), float)
    if is_inverted:
        shown = 255 - seen
    elif profile:
        shown = _in_srgb(stored if stored.mode in ("L", "CMYK") else rgb, profile, seen)
    else:
        shown = 255 * (seen / 255) ** (1 / (2.2 * float(gamma or 1)))
    return float(np.abs(shown - seen).mean())


def _in_srgb(image: Image.Image, profile: bytes, otherwise: np.ndarray) -> np.ndarray:
    sample = image.resize(_SAMPLE, Image.Resampling.NEAREST)
    try:
        return np.asarray(_transform(profile, image.mode).apply(sample), float)
    except (ImageCms.PyCMSError, OSError, ValueError, TypeError):  # A viewer ignores a profile that does not fit, too.
        return otherwise


@lru_cache(8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")


def unread_parts(file: Image.Image) -> list[str]:
    """Of an open file, which may be left at another frame."""
    channels = getattr(file, "tag_v2", {}).get(ExifTags.Base.SamplesPerPixel, 0)
    found = [CHANNELS] * (channels > len({*file.getbands()} - {"X"}))
    try:
        return found + [FRAMES] * _has_more_pictures(file)
    except Exception:  # A later frame that is damaged is unread too.
        return [*found, FRAMES]


def _has_more_pictures(file: Image.Image) -> bool:
    """Cameras and scanners add previews and grey gain maps, which show the same picture."""
    if file.format not in ("TIFF", "MPO"):
        return getattr(file, "is_animated", False)
    size = file.size
    for frame in range(1, getattr(file, "n_frames", 1)):
        if entries := getattr(file, "mpinfo", {}).get(0xB002):
            if "Thumbnail" in entries[frame]["Attribute"]["MPType"]:
                continue
            file.seek(frame)
            if file.mode != "L" or file.size == size:
                return True
        else:
            file.seek(frame)
            if not file.getexif().get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK:
                return True
    return False
