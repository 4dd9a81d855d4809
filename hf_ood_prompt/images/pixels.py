"""Arrays and Pillow's many modes, brought to 8-bit RGB."""

from typing import Any

import numpy as np
from PIL import Image

from .losses import DEEP

_CHANNELS = (1, 2, 3, 4)


def is_array(value: Any) -> bool:
    """Whether this is a NumPy array or a torch tensor, told without importing torch."""
    return isinstance(value, np.ndarray) or (hasattr(value, "detach") and hasattr(value, "ndim"))


def image_from_array(array: Any) -> Image.Image:
    """An image from an array of shape [H, W], [H, W, C] or [C, H, W]."""
    is_tensor = not isinstance(array, np.ndarray)
    if is_tensor:
        array = array.detach().cpu()
        array = (array.float() if array.is_floating_point() else array).numpy()  # NumPy has no bfloat16.
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and {*array.shape[::2]} & {*_CHANNELS})):
        raise ValueError(f"its shape is {array.shape}; give [H, W], [H, W, C] or [C, H, W] with 1 to 4 channels")
    if array.ndim == 3:
        # A tiny or thin image fits both layouts, and then each library's own custom decides.
        if array.shape[0] in _CHANNELS and (is_tensor or array.shape[2] not in _CHANNELS):
            array = array.transpose(1, 2, 0)
        if array.shape[2] == 1:
            array = array[..., 0]
    image = Image.fromarray(_to_8_bit(array))
    image.info = {DEEP: True} if array.dtype.str.endswith("u2") else {}
    return image


def to_rgb(image: Image.Image) -> Image.Image:
    """A new 8-bit RGB image, with anything transparent laid on white."""
    if image.mode.startswith("I") or image.mode == "F":
        image = _deep_grey_to_8_bit(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    rgba = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(rgba, mask=rgba)
    return white


def _deep_grey_to_8_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit photo white."""
    values = np.asarray(image)
    low, high = values.min(), values.max()
    # Modes I and F hold no scale: Pillow fills them with 0..255, and files with 0..65535 or 0..1.
    if image.mode == "I" and low >= 0 and high <= 65535 and (high > 255 or image.format == "PPM"):
        values = values.astype(np.uint16)
    elif image.mode == "F" and 1.001 < high <= 255:
        values = values / 255
    grey = _to_8_bit(values)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _to_8_bit(values: np.ndarray) -> np.ndarray:
    kind, width = values.dtype.kind, values.dtype.itemsize
    if kind == "u" and width <= 2:
        return values if width == 1 else (values >> 8).astype(np.uint8)
    if kind not in "biuf":
        raise ValueError(f"it holds {values.dtype} values, not numbers")
    low, high = values.min(), values.max()
    if kind in "iu" and low >= 0 and high <= 255:
        return values.astype(np.uint8)
    if kind in "bf" and low >= -0.001 and high <= 1.001:  # The slack is for rounding in earlier arithmetic.
        return np.rint(values.astype(np.float32) * 255).astype(np.uint8)
    raise ValueError(
        f"its {values.dtype} values run from {low:g} to {high:g}, so their scale is unclear; "
        "give uint8, uint16, or floats from 0 to 1 that are not normalised"
    )
