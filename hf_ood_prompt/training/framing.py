"""Telling the user when the backbone's central square cuts off what the photos show."""

from collections.abc import Sequence

import numpy as np

from ..embedding.copies import BRIGHTNESS_CELLS, COLOUR_CELLS
from ..errors import warn
from ..images.decoding import ImageSource, source_name, upright_size

MOST_MEASURED = 32
# Ordinary cameras go up to 16:9. Of a longer photo, about half or more is cut off.
LONG = 1.9
# How much more the classes must differ outside the square than inside it, and than by chance.
TIMES_INSIDE = 2
TIMES_CHANCE = 5
FEWEST_SPARE_PHOTOS = 6


def warn_of_cut_sides(sources: Sequence[ImageSource], sketches: np.ndarray, labels: np.ndarray) -> None:
    """`sources` are some of the photos. `sketches` [N, SKETCH_SIZE] and `labels` [N] are of all."""
    rows = np.unique(np.linspace(0, len(sources) - 1, MOST_MEASURED).astype(int)).tolist()
    sizes = np.array([upright_size(sources[row]) for row in rows])
    lengths = sizes.max(1) / sizes.min(1)
    typical = int(np.argsort(lengths)[len(rows) * 3 // 4])
    width, height = sizes[typical]
    if lengths[typical] >= LONG:
        finding = "Whatever lies nearer to the ends is not seen."
    elif _classes_differ_outside(sketches, labels, width, height):
        finding = "Your classes differ mostly in the part that is cut off."
    else:
        return
    warn(
        f"The backbone crops each photo to its central square, which is {1 / lengths[typical]:.0%} of "
        f"{source_name(sources[rows[typical]])!r} ({width} x {height} pixels). {finding} Crop the photos to the "
        "object or pad them to squares, also for predictions, or use a SigLIP backbone, which sees the whole photo."
    )


def _classes_differ_outside(sketches: np.ndarray, labels: np.ndarray, width: int, height: int) -> bool:
    margin = round(BRIGHTNESS_CELLS * (1 - min(width, height) / max(width, height)) / 2)
    classes = np.unique(labels)
    if margin == 0 or len(classes) < 2 or len(labels) - len(classes) < FEWEST_SPARE_PHOTOS:
        return False
    # The F ratio of each cell, which is about 1 where the classes do not differ. Less than a level is no difference.
    groups = [sketches[labels == label] for label in classes]
    mean = sketches.mean(0)
    between = sum(len(group) * (group.mean(0) - mean) ** 2 for group in groups) / (len(classes) - 1)
    within = sum(len(group) * group.var(0) for group in groups) / (len(labels) - len(classes))
    ratios = np.asarray(between / (within + 1))

    brightness = ratios[: BRIGHTNESS_CELLS**2].reshape(BRIGHTNESS_CELLS, BRIGHTNESS_CELLS)
    colour = ratios[BRIGHTNESS_CELLS**2 :].reshape(2, COLOUR_CELLS, COLOUR_CELLS).mean(0)
    across = 0 if width > height else 1
    along = brightness.mean(across) + colour.mean(across).repeat(BRIGHTNESS_CELLS // COLOUR_CELLS)
    inside = along[margin:-margin].mean() / 2
    outside = np.concatenate([along[:margin], along[-margin:]]).mean() / 2
    return bool(outside > max(TIMES_INSIDE * inside, TIMES_CHANCE))
