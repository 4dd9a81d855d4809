"""Masks as arrays of class ids, and as palette images."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image
from scipy import ndimage

from ..defaults import IGNORED
from ..errors import InputError, quoted
from ..images.decoding import ImageSource, decode_values, source_name
from ..images.pixels import is_array
from .legend import Legend

_DEEP_MODES = ("I", "I;16", "I;16B", "I;16L")
_SHOWN_MODES = ("1", "L", "LA", "PA", "RGB", "RGBA")
_UNKNOWN = -1
_SMOOTHED = (
    "These lie only on edges, so the mask seems to be anti-aliased or resized smoothly. Export it with hard edges, "
    "and resize masks only by nearest neighbour."
)
_LOSSY = {"JPEG": "a JPEG", "MPO": "a JPEG", "AVIF": "an AVIF", "HEIF": "a HEIC"}
_VOID_COLOUR = "224,224,192"  # of PASCAL VOC's format
_VOC_STEP = 64  # The levels of its classes' colours are multiples of this.
# Kelly's colours of maximum contrast, less white and black.
_COLOURS = (
    "f3c300 875692 f38400 a1caf1 be0032 c2b280 848482 008856 e68fac 0067a5 "
    "f99379 604e97 f6a600 b3446c dcd300 882d17 8db600 654522 e25822 2b3d26"
)


@dataclass
class Mask:
    ids: np.ndarray
    """[H, W] of uint8: a class id, or IGNORED."""
    meanings: dict[str, str] = field(default_factory=dict)
    """What its colours and palette indices were taken for. The masks of one set must agree on these."""


class _Fault(Exception):
    """What is wrong with a mask, as the rest of a sentence that starts with its name."""


def decode_mask(source: ImageSource, legend: Legend) -> Mask:
    try:
        return _decode(source, legend)
    except _Fault as fault:
        raise InputError(f"The mask {source_name(source)!r} {fault}") from None


def _decode(source: ImageSource, legend: Legend) -> Mask:
    if is_array(source):
        values = np.asarray(source)
        if values.ndim != 2 or values.dtype.kind not in "biu":
            raise _Fault("is not one whole number a pixel. Give class ids of shape [H, W].")
        return Mask(_value_ids(values.astype(np.int64), legend))
    image, kind = decode_values(source)
    if kind in _LOSSY:
        raise _Fault(f"is {_LOSSY[kind]}, whose compression changes ids. Export it from your labelling tool as PNG.")
    if image.mode == "P":
        return _from_palette(image, legend)
    if image.mode in _DEEP_MODES:
        return Mask(_value_ids(np.asarray(image), legend))
    if image.mode == "1" and not legend.colours and IGNORED not in legend.stored:
        return Mask(_value_ids(np.asarray(image).astype(np.uint8), legend))
    if image.mode not in _SHOWN_MODES:
        raise _Fault(f"holds no whole numbers or RGB colours (mode {image.mode}). Export it as a grey or palette PNG.")
    pixels = np.asarray(image.convert("RGBA"))
    rgb, painted = pixels[..., :3], pixels[..., 3] > 0
    # Some writers leave the fourth channel empty, and mean nothing by it.
    if painted.all() or (not painted.any() and (rgb != rgb[0, 0]).any()):
        return _from_pixels(rgb, legend)
    return _from_layer(rgb, painted, legend)


def _from_layer(rgb: np.ndarray, painted: np.ndarray, legend: Legend) -> Mask:
    """Classes painted on transparency. The colour under a transparent pixel is arbitrary."""
    if legend.background is None:
        raise _Fault("has transparent pixels. Name their class with --background, or fill them with a class's value.")
    ids = np.full(painted.shape, legend.background, np.uint8)
    if not painted.any():
        return Mask(ids)
    layer = _from_pixels(np.where(painted[..., None], rgb, rgb[painted][0]), legend)
    if (layer.ids == legend.background).any():
        raise _Fault(
            "has transparent pixels as well as painted background, so its alpha channel says more than its colours. "
            "Export it without transparency, with a value or colour for each class."
        )
    return Mask(np.where(painted, layer.ids, ids), layer.meanings)


def _from_pixels(rgb: np.ndarray, legend: Legend) -> Mask:
    """Greys may be the listed colours or the ids, in one channel or in three."""
    greys = rgb[..., 0]
    is_grey = (rgb[..., 1] == greys).all() and (rgb[..., 2] == greys).all()
    if is_grey and not legend.colours:
        return Mask(_value_ids(greys, legend))
    colours, places = _distinct_colours(rgb)
    if not legend.colours:
        raise _Fault(
            f"is an RGB image, with the colours {quoted(colours)}, where one class id a pixel is needed. Give the "
            "classes with their colours, as lines of name:r,g,b, or export masks as grey or palette PNGs."
        )
    ids = _colour_ids(colours, legend)
    if _UNKNOWN in ids:
        if not (is_grey and np.isin(greys, list(legend.ids)).all()):
            raise _strange_colours(colours, ids, places)
        ids = np.unique(greys)
    return Mask(ids.astype(np.uint8)[places], _colour_meanings(colours, ids))


def _from_palette(image: Image.Image, legend: Legend) -> Mask:
    """By the indices, unless the colours say otherwise: editors and optimisers number a palette anew."""
    indices = np.asarray(image)
    palette = np.resize(image.getpalette() or [0], (IGNORED + 1, 3))
    used = np.flatnonzero(np.bincount(indices.ravel()))
    places = np.searchsorted(used, indices)
    colours = [",".join(map(str, colour)) for colour in palette[used]]
    if legend.colours:
        ids = _colour_ids(colours, legend)
        if _UNKNOWN not in ids:
            return Mask(ids.astype(np.uint8)[places], _colour_meanings(colours, ids))
        if ((ids != _UNKNOWN) & (ids != used)).any() and not _is_prediction(palette):
            raise _strange_colours(colours, ids, places)
    if _is_prediction(palette):
        return Mask(_value_ids(indices, Legend(legend.class_count)))
    greys = palette[used, 0]
    is_packed = (palette[used] == greys[:, None]).all() and np.isin(greys, list(legend.ids)).all()
    # Black and white alone are how a two-class mask is shown, and say nothing of its ids.
    if is_packed and ((greys % IGNORED).any() or IGNORED in legend.stored):
        ids = np.array([legend.ids[grey] for grey in greys], np.uint8)
        return Mask(ids[places], _colour_meanings(colours, ids))
    mask = Mask(_value_ids(indices, legend))
    _check_voc_order(palette, used, legend)
    _check_white_is_second(palette, used, legend)
    class_palette = palette[[value for value in legend.stored if value <= IGNORED]]
    for index, colour in zip(used.tolist(), colours, strict=True):
        if legend.ids[index] == IGNORED:
            continue
        mask.meanings[f"the palette index {index}"] = f"the colour {colour}"
        if (class_palette == palette[index]).all(axis=1).sum() == 1:
            mask.meanings |= _colour_meanings([colour], np.array([legend.ids[index]]))
    return mask


def _check_voc_order(palette: np.ndarray, used: np.ndarray, legend: Legend) -> None:
    """Among Pascal VOC's colours, black is the background. This shows a new order even if all masks share it."""
    if legend.background is None or (palette[used] % _VOC_STEP).any():
        return
    background = legend.stored[legend.background]
    black = [index for index in used if not palette[index].any() and legend.ids[index] != IGNORED]
    if black and background in used and background not in black:
        raise _Fault(
            f"has a palette in another order than the list: black has the index {black[0]}, but the background is "
            f"{background}. Editors number palettes anew. List the classes by their colours, as lines of name:r,g,b."
        )


def _check_white_is_second(palette: np.ndarray, used: np.ndarray, legend: Legend) -> None:
    """Pillow, among others, puts white first when it packs a black-and-white mask, which would swap the classes."""
    if legend.class_count == 2 and used.tolist() == [0, 1] and palette[:2].tolist() == [[255] * 3, [0] * 3]:
        raise _Fault(
            "has a palette in which white comes before black, so its colours and its indices name opposite classes. "
            "List the classes by their colours, as lines of name:r,g,b, such as background:0,0,0."
        )


def _is_prediction(palette: np.ndarray) -> bool:
    return np.array_equal(palette, class_colours())


def _value_ids(values: np.ndarray, legend: Legend) -> np.ndarray:
    used = np.unique(values)
    known = legend.ids
    if unknown := [value for value in used.tolist() if value not in known]:
        listed = ", ".join(map(str, legend.values)) if legend.values else f"0 to {legend.class_count - 1}"
        mend = "Add to the list of classes, or give each class its value there, in lines such as 128,road."
        raise _Fault(
            f"holds the unknown value {', '.join(map(str, unknown[:5]))}{' and others' if unknown[5:] else ''}. "
            f"The {legend.class_count} classes have the values {listed}. "
            f"{_SMOOTHED if _only_on_edges(values, np.isin(values, unknown)) else mend}"
        )
    return np.array([known[value] for value in used.tolist()], np.uint8)[np.searchsorted(used, values)]


def _distinct_colours(rgb: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The colours as "r,g,b", from dark to light for greys, and each pixel's place among them."""
    packed = rgb.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    used = np.unique(packed)
    return [",".join(map(str, int(colour).to_bytes(3))) for colour in used], np.searchsorted(used, packed)


def _colour_ids(colours: list[str], legend: Legend) -> np.ndarray:
    ids = {_VOID_COLOUR: IGNORED} | {colour: place for place, colour in enumerate(legend.colours or [])}
    return np.array([ids.get(colour, _UNKNOWN) for colour in colours])


def _colour_meanings(colours: list[str], ids: np.ndarray) -> dict[str, str]:
    return {f"the colour {colour}": f"the id {value}" for colour, value in zip(colours, ids, strict=True)}


def _strange_colours(colours: list[str], ids: np.ndarray, places: np.ndarray) -> _Fault:
    strangers = [colour for colour, value in zip(colours, ids, strict=True) if value == _UNKNOWN]
    is_smoothed = _only_on_edges(places, ids[places] == _UNKNOWN)
    mend = _SMOOTHED if is_smoothed else "Add it to the list of classes, or mend the mask."
    return _Fault(f"holds the colour {quoted(strangers)}, which no class has. {mend}")


def _only_on_edges(values: np.ndarray, strange: np.ndarray) -> bool:
    """Whether the strange values are several, and none fills an area, as a class would."""
    levels = values.astype(np.float64)
    flat = ndimage.minimum_filter(levels, 3) == ndimage.maximum_filter(levels, 3)
    return len(np.unique(values[strange])) > 1 and not (flat & strange).any()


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
