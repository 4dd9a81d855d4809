"""From photos to the backbone's feature maps, through the cache."""

import hashlib
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load, save
from torch import Tensor

from ..backbones.feature_maps import LEVELS, FeatureBackbone
from ..embedding.cache import EmbeddingCache
from ..embedding.embedder import read_once
from ..images.decoding import ImageSource, UnreadableImageError, as_given, content_digest, decode_image
from ..images.losses import Losses
from ..images.threads import map_ahead, runs_of
from ..progress import progress_bar

# The photo itself is kept at twice the resolution of the pixel map, which has four cells a patch.
PHOTO_CELLS_A_PATCH = 8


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


class _Read(NamedTuple):
    source: ImageSource
    key: bytes
    tensors: dict[str, Tensor] | UnreadableImageError


class FeatureReader:
    """Encodes one photo at a time, so that photos keep their shapes and never depend on their neighbours."""

    def __init__(self, backbone: FeatureBackbone, pixels: int, use_cache: bool = True) -> None:
        self.backbone, self.pixels, self.use_cache = backbone, pixels, use_cache
        self.cache_failed = False  # said once, and not at every step

    def stream(
        self, sources: Iterable[ImageSource], description: str | None = None
    ) -> Iterator[tuple[ImageSource, EncodedPhoto | UnreadableImageError]]:
        """Each photo in order, in flat memory."""
        with ExitStack() as stack:
            cache = stack.enter_context(closing(EmbeddingCache(quiet=self.cache_failed))) if self.use_cache else None
            settings = f"maps {self.backbone.fingerprint()} {self.pixels}" if cache else ""
            total = len(sources) if isinstance(sources, Sized) else None
            bar = stack.enter_context(progress_bar(description or "", total, "photo", hidden=description is None))
            work = partial(self._read, cache=cache, settings=settings, losses=None if self.use_cache else Losses())
            for read in chain.from_iterable(map_ahead(work, run) for run in runs_of(sources)):
                encoded = self._encode(read, cache)
                if cache and cache.failed:
                    self.cache_failed = True
                yield as_given(read.source), encoded
                bar.update()

    def read(self, sources: Iterable[ImageSource], description: str | None = None) -> Iterator[Features]:
        """As `stream`, for photos that have been checked."""
        for _, encoded in self.stream(sources, description):
            if isinstance(encoded, UnreadableImageError):
                raise encoded
            yield encoded.features

    def _read(self, source: ImageSource, cache: EmbeddingCache | None, settings: str, losses: Losses | None) -> _Read:
        content, key = source, b""
        try:
            if cache:
                content = read_once(source)
                key = hashlib.sha256(f"{settings} {content_digest(content)}".encode()).digest()
                if stored := cache.read_bytes([key])[0]:
                    return _Read(source, key, load(stored))
            image = decode_image(content, losses=losses)
        except UnreadableImageError as error:
            return _Read(source, key, error)
        width, height = self.backbone.input_size(*image.size, self.pixels)
        large = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
        small = [side // self.backbone.patch_size * PHOTO_CELLS_A_PATCH for side in large.size]
        tensors = {"input": _channels(large), "photo": _channels(large.resize((small[0], small[1])))}
        return _Read(source, key, tensors | {"shape": torch.tensor([image.height, image.width])})

    def _encode(self, read: _Read, cache: EmbeddingCache | None) -> EncodedPhoto | UnreadableImageError:
        tensors = read.tensors
        if isinstance(tensors, UnreadableImageError):
            return tensors
        if "input" in tensors:
            maps = self.backbone.feature_maps(tensors.pop("input").movedim(-1, 1))
            tensors |= {str(level): each.movedim(1, -1).cpu().contiguous() for level, each in enumerate(maps)}
            if cache:
                cache.write_bytes({read.key: save(tensors)})
        # They stay channels-last in memory, in which convolutions are faster.
        *maps, photo = (
            tensors[name].to(self.backbone.device).movedim(-1, 1) for name in (*map(str, range(LEVELS)), "photo")
        )
        height, width = tensors["shape"].tolist()
        return EncodedPhoto(Features(maps, photo), (height, width))


def _channels(image: Image.Image) -> Tensor:
    """[1, H, W, 3]"""
    return torch.from_numpy(np.array(image))[None]
