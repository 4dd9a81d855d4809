"""From photos to the backbone's feature maps, through the cache."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load, save
from torch import Tensor

from ..backbones.feature_maps import LEVELS, FeatureBackbone
from ..embedding.cached_stream import CachedStream
from ..images.decoding import ImageSource, UnreadableImageError, as_given, decode_image
from ..images.losses import Losses

# The photo itself is kept at twice the resolution of the pixel map, which has four cells a patch.
PHOTO_CELLS_A_PATCH = 8

Tensors = dict[str, Tensor]


class Features(NamedTuple):
    """Of a batch of photos of one shape."""

    maps: list[Tensor]  # four of [N, channels, h, w]
    photo: Tensor  # [N, 3, 2H, 2W] from 0 to 255, where the pixel map is H by W

    @property
    def size(self) -> tuple[int, int]:
        return self.photo.shape[-2] // 2, self.photo.shape[-1] // 2

    @classmethod
    def joined(cls, parts: list["Features"]) -> "Features":
        maps = [torch.cat(level) for level in zip(*(part.maps for part in parts), strict=True)]
        return cls(maps, torch.cat([part.photo for part in parts]))

    def mirrored(self) -> "Features":
        return Features([each.flip(-1) for each in self.maps], self.photo.flip(-1))


class EncodedPhoto(NamedTuple):
    features: Features
    shape: tuple[int, int]
    """The upright photo's own height and width."""


class FeatureReader(CachedStream[Tensors, Tensors]):
    """Encodes one photo at a time, so that photos keep their shapes and never depend on their neighbours."""

    def __init__(self, backbone: FeatureBackbone, pixels: int, use_cache: bool = True) -> None:
        super().__init__(use_cache)
        self.backbone = backbone
        self.pixels = pixels

    def stream(
        self, sources: Iterable[ImageSource], description: str | None = None
    ) -> Iterator[tuple[ImageSource, EncodedPhoto | UnreadableImageError]]:
        """Each photo in order, in flat memory."""
        # Only predictions go without the cache, and nothing has checked their photos.
        losses = None if self.use_cache else Losses()
        for source, result in self.results(sources, description, losses):
            if isinstance(result, UnreadableImageError):
                yield as_given(source), result
            else:
                yield as_given(source), self._on_device(result)

    def read(self, sources: Iterable[ImageSource], description: str | None = None) -> Iterator[Features]:
        """As `stream`, for photos that have been checked."""
        for _, encoded in self.stream(sources, description):
            if isinstance(encoded, UnreadableImageError):
                raise encoded
            yield encoded.features

    def settings(self) -> str:
        return f"maps {self.backbone.fingerprint()} {self.pixels}"

    def prepare(self, source: ImageSource, losses: Losses | None) -> Tensors:
        image = decode_image(source, losses=losses)
        width, height = self.backbone.input_size(*image.size, self.pixels)
        large = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
        across, down = (side // self.backbone.patch_size * PHOTO_CELLS_A_PATCH for side in large.size)
        small = large.resize((across, down))
        shape = torch.tensor([image.height, image.width])
        return {"input": _channels(large), "photo": _channels(small), "shape": shape}

    def encode(self, prepared: Tensors) -> Tensors:
        maps = self.backbone.feature_maps(prepared["input"].movedim(-1, 1))
        levels = {str(level): each.movedim(1, -1).cpu().contiguous() for level, each in enumerate(maps)}
        return {"photo": prepared["photo"], "shape": prepared["shape"], **levels}

    def to_bytes(self, result: Tensors) -> bytes:
        return save(result)

    def from_bytes(self, stored: bytes) -> Tensors:
        return load(stored)

    def _on_device(self, tensors: Tensors) -> EncodedPhoto:
        # They stay channels-last in memory, in which convolutions are faster.
        *maps, photo = (
            tensors[name].to(self.backbone.device).movedim(-1, 1) for name in (*map(str, range(LEVELS)), "photo")
        )
        height, width = tensors["shape"].tolist()
        return EncodedPhoto(Features(maps, photo), (height, width))


def _channels(image: Image.Image) -> Tensor:
    """[1, H, W, 3]"""
    return torch.from_numpy(np.array(image))[None]
