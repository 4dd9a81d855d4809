"""What a model sees of a photo: the whole, or a random resized crop."""

import hashlib
import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from .decoding import MAX_PIXELS, ImageSource, decode_image
from .losses import Losses

AREA_RANGE = (0.08, 1.0)
LOG_ASPECT_RANGE = np.log((3 / 4, 4 / 3)).tolist()
TRIES = 10
MAX_ASPECT = 16


class View(NamedTuple):
    """A box, as shares of the upright photo's width and height, and whether it is mirrored."""

    left: float
    top: float
    right: float
    bottom: float
    flipped: float


WHOLE_PHOTO = View(0, 0, 1, 1, False)


def decode_for(
    source: ImageSource, image_size: int, max_pixels: int = MAX_PIXELS, losses: Losses | None = None
) -> Image.Image:
    """Large photos are reduced, but only so far that the smallest crop still fills the model's input."""
    return decode_image(source, min_side=4 * image_size, max_pixels=max_pixels, losses=losses)


def trim_strip(image: Image.Image) -> Image.Image:
    """Scaling the short side up before taking the central square would make a thin strip enormous."""
    if max(image.size) <= MAX_ASPECT * min(image.size):
        return image
    left, top = (max(0, side - MAX_ASPECT * min(image.size)) // 2 for side in image.size)
    return image.crop((left, top, image.width - left, image.height - top))


def draw_views(image: Image.Image, count: int, seed: int) -> list[View]:
    """Crops that depend on the seed and the pixels alone. A larger count extends a smaller one."""
    pixels = hashlib.sha256(image.tobytes()).digest()
    rng = np.random.default_rng([seed, int.from_bytes(pixels[:8])])
    return [_draw_view(image.width / image.height, rng) for _ in range(count)]


def _draw_view(photo_aspect: float, rng: np.random.Generator) -> View:
    for _ in range(TRIES):
        area, aspect = rng.uniform(*AREA_RANGE), math.exp(rng.uniform(*LOG_ASPECT_RANGE))
        width, height = math.sqrt(area * aspect / photo_aspect), math.sqrt(area * photo_aspect / aspect)
        if max(width, height) <= 1:
            break
    else:
        # A long photo has no room for such a box; take the largest of the last shape.
        width, height = width / max(width, height), height / max(width, height)
    left, top = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height)
    return View(left, top, left + width, top + height, rng.random() < 0.5)


def cut_view(image: Image.Image, view: View, size: int) -> Image.Image:
    """The crop, resized to a square."""
    width, height = image.size
    box = (view.left * width, view.top * height, min(view.right, 1) * width, min(view.bottom, 1) * height)
    crop = image.resize((size, size), Image.Resampling.BICUBIC, box=box)
    return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if view.flipped else crop
