"""Masks as arrays of class ids, and as palette images."""

import numpy as np
from PIL import Image

from ..defaults import IGNORED
from ..errors import InputError, quoted
from ..images.decoding import ImageSource, decode_values, source_name
from ..images.pixels import is_array

_INDEX_MODES = ("1", "L", "P", "I", "I;16", "I;16B", "I;16L")
_OTHER_MODES = {"LA": "alpha", "PA": "alpha", "F": "inexact, floating-point"}
_LOSSY = {"JPEG": "a JPEG", "MPO": "a JPEG", "AVIF": "an AVIF", "HEIF": "a HEIC"}
_VOID_COLOUR = "224,224,192"  # of PASCAL VOC's format
# Kelly's colours of maximum contrast, less white and black.
_COLOURS = (
    "f3c300 875692 f38400 a1caf1 be0032 c2b280 848482 008856 e68fac 0067a5 "
    "f99379 604e97 f6a600 b3446c dcd300 882d17 8db600 654522 e25822 2b3d26"
)


def decode_mask(source: ImageSource, class_count: int, colours: list[str] | None = None) -> np.ndarray:
    """[H, W] of uint8: a class id, or IGNORED. With each class's colour as "r,g,b", the mask may be in those."""
    name = source_name(source)
    if is_array(source):
        values = np.asarray(source)
        if values.ndim != 2 or values.dtype.kind not in "biu":
            raise InputError(f"The mask {name!r} is not one whole number a pixel. Give class ids of shape [H, W].")
    else:
        image, kind = decode_values(source)
        if kind in _LOSSY:
            raise InputError(f"The mask {name!r} is {_LOSSY[kind]}, whose compression changes ids. Export it as PNG.")
        if colours and image.mode in ("RGB", "RGBA", "P"):
            values, strangers = _colour_values(image, colours)
            if not strangers:
                return values.astype(np.uint8)
            # A prediction has other colours, and its indices are the ids.
            if image.mode != "P" or ((values >= 0) & (values != np.asarray(image))).any():
                raise InputError(f"The mask {name!r} holds the colour {quoted(strangers)}, which no class has.")
        if image.mode not in _INDEX_MODES:
            raise InputError(
                f"The mask {name!r} is an {_OTHER_MODES.get(image.mode, 'RGB')} image (mode {image.mode}), where "
                "one class id a pixel is needed. Export masks as 8-bit grey or palette PNGs, or give the classes with "
                "their colours, as lines of name:r,g,b."
            )
        values = _palette_values(image, class_count) if image.mode == "P" else np.asarray(image)
    wrong = (values < 0) | ((values >= class_count) & (values != IGNORED))
    if wrong.any():
        unknown = np.unique(values[wrong]).tolist()
        raise InputError(
            f"The mask {name!r} holds the unknown value {', '.join(map(str, unknown[:5]))}"
            f"{' and others' * (len(unknown) > 5)}. The {class_count} classes are numbered from 0 to "
            f"{class_count - 1}, and {IGNORED} is ignored. Add to the list of classes, or mend the mask."
        )
    return values.astype(np.uint8)


def _colour_values(image: Image.Image, colours: list[str]) -> tuple[np.ndarray, list[str]]:
    """The ids, and the colours that have none, which get -1."""
    packed = np.asarray(image.convert("RGB")).astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    used, places = np.unique(packed, return_inverse=True)
    names = [",".join(map(str, int(colour).to_bytes(3))) for colour in used]
    ids = {_VOID_COLOUR: IGNORED} | {colour: value for value, colour in enumerate(colours)}
    return np.array([ids.get(name, -1) for name in names], np.int16)[places], [n for n in names if n not in ids]


def _palette_values(image: Image.Image, class_count: int) -> np.ndarray:
    """The indices; or the greys, where an optimiser has packed a grey mask into a palette and numbered it anew."""
    indices, colours = np.asarray(image), np.resize(image.getpalette() or [0], (IGNORED + 1, 3))
    used = colours[np.bincount(indices.ravel(), minlength=IGNORED + 1) > 0]
    greys = used[:, 0]
    packed = (used == greys[:, None]).all() and ((greys < class_count) | (greys == IGNORED)).all()
    # Black and white alone are how a two-class mask is shown, and say nothing of its ids.
    return colours[:, 0].astype(np.uint8)[indices] if packed and (greys % IGNORED).any() else indices


def class_colours() -> np.ndarray:
    """[256, 3]: a colour for each mask value; black for IGNORED."""
    colours = np.random.RandomState(0).randint(40, 256, (IGNORED + 1, 3)).astype(np.uint8)
    fixed = np.frombuffer(bytes.fromhex(_COLOURS), dtype=np.uint8).reshape(-1, 3)
    colours[: len(fixed)], colours[IGNORED] = fixed, 0
    return colours


def palette_image(mask: np.ndarray) -> Image.Image:
    """Its pixels' indices are the class ids."""
    image = Image.fromarray(mask)
    image.putpalette(class_colours().tobytes())
    return image
