"""Between the resolutions of photos, masks and feature maps."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from ..backbones.pooling import average_pool

LOGITS_A_BAND = 2**24


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    """[N, C, h, w] enlarged bilinearly, or reduced by averaging."""
    if tuple(maps.shape[-2:]) == tuple(size):
        return maps
    if maps.shape[-1] < size[1]:
        return interpolate(maps, tuple(size), mode="bilinear")
    return average_pool(maps, size[0], size[1])


def mask_at(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    return np.array(Image.fromarray(mask).resize((size[1], size[0]), Image.Resampling.NEAREST))


def best_class_at(logits: Tensor, shape: Sequence[int]) -> np.ndarray:
    """The argmax of [C, h, w] after bilinear resizing to `shape`, taken in bands so that any photo fits in memory."""
    (classes, rows, _), (height, width) = logits.shape, shape
    wide = interpolate(logits[None], (rows, width), mode="bilinear")[0].movedim(0, -1).contiguous()
    places = ((torch.arange(height, device=logits.device) + 0.5) * rows / height - 0.5).clamp(0, rows - 1)
    bands = []
    for band in places.split(max(1, LOGITS_A_BAND // (classes * width))):
        between = torch.lerp(wide[band.long()], wide[band.ceil().long()], band.frac()[:, None, None])
        bands.append(between.argmax(-1).to(torch.uint8).cpu().numpy())
    return np.concatenate(bands)
