"""Pillow's crops and the image processor's work, as two matrix products on an accelerator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import PIL
import torch
from numpy.typing import ArrayLike
from PIL.Image import Image, Resampling
from torch import Tensor

from ..backbones.base import Backbone
from ..backbones.precision import autocast
from ..images.views import MAX_ASPECT, View

# In multiples of the model's input. The matrices grow with a photo's sides, so a longer one is left to Pillow.
LONGEST_SIDE = 12
# Pillow resizes the width first, but since 13 not in a tall photo. The order shows where the first pass overshoots.
TALL_HEIGHT_FIRST = int(PIL.__version__.partition(".")[0]) >= 13


@dataclass
class DeviceCutter:
    size: int
    device: torch.device
    keeps_aspect: bool
    """Whether a whole photo gives its central square, or is squeezed."""
    is_cubic: bool
    """Or linear, for a whole photo. Crops are always cubic."""
    gain: Tensor
    offset: Tensor

    @classmethod
    def of(cls, backbone: Backbone) -> Self | None:
        """None for an image processor whose steps are not those that CLIP and SigLIP are published with."""
        if type(backbone.image_processor).__name__ not in ("CLIPImageProcessorPil", "SiglipImageProcessorPil"):
            return None
        steps, size = backbone.preprocessing_settings(), backbone.image_size
        square, sizes = {"height": size, "width": size}, (steps["resize"], steps["center_crop"])
        keeps_aspect, is_cubic = sizes == ({"shortest_edge": size}, square), steps["resample"] == Resampling.BICUBIC
        known_sizes = keeps_aspect or sizes in ((square, None), (square, square))
        if not (known_sizes and (is_cubic or steps["resample"] == Resampling.BILINEAR)):
            return None
        mean, std = (
            torch.tensor(steps[name], device=backbone.device).float()[:, None, None] for name in ("mean", "std")
        )
        return cls(size, backbone.device, keeps_aspect, is_cubic, steps["rescale"] / std, -mean / std)

    def takes(self, image: Image) -> bool:
        return max(image.size) <= min(LONGEST_SIDE * self.size, MAX_ASPECT * min(image.size))

    def staged(self, values: ArrayLike, dtype: torch.dtype = torch.uint8) -> Tensor:
        """On the host, in pinned memory where that lets a copy go on in the background."""
        values = np.asarray(values)
        tensor = torch.empty(values.shape, dtype=dtype, pin_memory=self.device.type == "cuda")
        tensor.numpy()[...] = values
        return tensor

    def send(self, tensor: Tensor) -> Tensor:
        # Torch keeps a pinned buffer until its copy is done. Other backends may read one that was already freed.
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")

    def __call__(self, photo: Tensor, crops: Sequence[View] | None) -> Tensor:
        """Bytes [H, W, 3] on the device -> normalised pixels [N, 3, size, size] of the crops, or else the whole."""
        height, width, _ = photo.shape
        scaled = [self.size, self.size]
        if self.keeps_aspect and not crops:
            scaled = [int(self.size * side / min(width, height)) for side in (width, height)]
        boxes = np.array(crops or [self._central_square(*scaled)], dtype=np.float64)
        spans = boxes[:, [[0, 2], [1, 3]]] * [[width], [height]]
        spans[:, 0] = np.where(boxes[:, 4:], spans[:, 0, ::-1], spans[:, 0])  # a mirrored crop is read backwards
        sent, is_cubic = self.send(self.staged(spans, torch.float32)), bool(crops) or self.is_cubic
        across, down = (self._weights(sent[:, axis], side, is_cubic) for axis, side in enumerate((width, height)))
        with autocast(self.device, torch.float32):
            if TALL_HEIGHT_FIRST and height - scaled[1] > max(0, 2 * (width - scaled[0])):
                levels = _resampled(photo, down, across)
            else:
                levels = _resampled(photo.transpose(0, 1), across, down).mT
        return torch.addcmul(self.offset, levels, self.gain).contiguous()

    def _central_square(self, across: int, down: int) -> View:
        """In whole pixels of the scaled photo, as the processor takes it."""
        left, top = (across - self.size) // 2, (down - self.size) // 2
        return View(left / across, top / down, (left + self.size) / across, (top + self.size) / down, False)

    def _weights(self, spans: Tensor, side: int, is_cubic: bool) -> Tensor:
        """Starts and stops [N, 2] -> [N, size, side]: the share of each of the photo's pixels in each new one."""
        start, stop = spans[:, :, None, None].unbind(1)
        step = (stop - start) / self.size
        new, old = (torch.arange(0.5, count, dtype=torch.float32, device=self.device) for count in (self.size, side))
        # The filter widens where the crop shrinks, which is what antialiases.
        x = (old - (start + step * new[:, None])).abs_().div_(step.abs().clamp_(min=1)).clamp_(max=2)
        # Pillow's cubic is Keys's with a = -0.5.
        weights = (
            (1 - x) * torch.where(x < 1, 1 + x * (1 - 1.5 * x), 0.5 * (2 - x) ** 2) if is_cubic else (1 - x).relu_()
        )
        return weights / weights.sum(-1, keepdim=True)


def _resampled(photo: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """[A, B, 3], [N, S, A], [N, S, B] -> [N, 3, S, S]. As in Pillow, each pass ends in whole levels from 0 to 255."""
    count, size, _ = first.shape
    halfway = (first @ photo.mT.flatten(1).float()).round_().clamp_(0, 255).reshape(count, size * 3, -1)
    return (halfway @ second.mT).round_().clamp_(0, 255).reshape(count, size, 3, size).transpose(1, 2)
