"""Two plain descriptions of a photo's middle, straight from its pixels.

A backbone learns to overlook exact colours and exact places. Under a fixed camera or a microscope, those are the class.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from .base import centre_weights
from .pooling import pooling_matrix

# Both see the photo at this many pixels a side, where noise and JPEG blocks have averaged out.
SIDE = 56
# A histogram of brightness, red against green, and yellow against blue. Hues beyond the range share the outer bins.
BRIGHTNESS_BINS, HUE_BINS, HUE_RANGE, COLOUR_WIDTH = 6, 11, 0.35, 0.3
# The photo has CELLS a side. The outer ones would have next to no weight, and are left out.
DIRECTIONS, CELLS, KEPT_CELLS = 8, 14, 8
# An edge counts for a direction as this power of the cosine between them.
TUNING = 8
# Added to the contrast around a cell, so that a blank one stays blank: a share of the photo's mean, and a least amount.
SHARE_OF_MEAN_CONTRAST, LEAST_CONTRAST = 0.2, 1e-3
# A fainter edge is only rounding, which would be all that a blank photo is described by.
ROUNDING = 1e-5
COLOUR_SIZE, EDGES_SIZE = BRIGHTNESS_BINS * HUE_BINS**2, DIRECTIONS * KEPT_CELLS**2


def describe(pixels: Tensor) -> Tensor:
    """RGB from 0 to 1 [N, 3, side, side] -> [N, COLOUR_SIZE + EDGES_SIZE], rounded to what float16 can save."""
    shrink = pooling_matrix(pixels.shape[-1], SIDE, pixels.device)
    small = shrink.T @ pixels @ shrink
    grey = small.mean(1, keepdim=True)  # With three axes, an int8 export would take it for tokens, and round it.
    # With square roots, a large plain area does not drown a small telling one.
    roots = [part.flatten(1).clamp(min=1e-8).sqrt() for part in (_colour(small), _edges(grey))]
    return torch.cat([normalize(part, dim=-1) for part in roots], dim=1).half().float()


def _colour(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.flatten(2).unbind(1)
    brightness = _soft_bins((red + green + blue) / 3, BRIGHTNESS_BINS)
    redness, yellowness = (
        _soft_bins(0.5 + hue / (2 * HUE_RANGE), HUE_BINS) for hue in (red - green, (red + green) / 2 - blue)
    )
    weighted = centre_weights(SIDE, COLOUR_WIDTH).to(pixels.device)[:, None] * brightness
    return (weighted[..., None] * redness[:, :, None]).flatten(2).transpose(1, 2) @ yellowness


def _soft_bins(values: Tensor, bins: int) -> Tensor:
    """[..., bins]: each value from 0 to 1 is shared between its two nearest bins, so that nothing jumps."""
    return (1 - (values.clamp(0, 1)[..., None] * (bins - 1) - torch.arange(bins, device=values.device)).abs()).relu()


def _edges(grey: Tensor) -> Tensor:
    """A histogram of oriented gradients (Dalal and Triggs 2005): which way the edges run in each cell."""
    difference = torch.gradient(torch.eye(SIDE), dim=0)[0].to(grey.device)
    down, right = difference @ grey, grey @ difference.T
    angles = torch.arange(DIRECTIONS, device=grey.device)[:, None, None] * (2 * torch.pi / DIRECTIONS)
    strength = (down**2 + right**2).clamp(min=ROUNDING**2).sqrt()
    votes = (strength - ROUNDING) * ((right * angles.cos() + down * angles.sin()) / strength).relu() ** TUNING
    # The blur lets an edge near a cell's border count for its neighbour too.
    cells = avg_pool2d(avg_pool2d(votes, 5, stride=1, padding=2), SIDE // CELLS)
    contrast = avg_pool2d(cells.sum(1, keepdim=True), 3, stride=1, padding=1)
    cells = cells / (contrast + SHARE_OF_MEAN_CONTRAST * contrast.mean((2, 3), keepdim=True) + LEAST_CONTRAST)
    kept = slice((CELLS - KEPT_CELLS) // 2, (CELLS + KEPT_CELLS) // 2)
    return (cells * centre_weights(CELLS).to(grey.device).view(CELLS, CELLS))[..., kept, kept]
