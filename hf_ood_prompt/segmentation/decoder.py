"""One prompt a class, refined by attending to each scale in turn, and the head that scores pixels against it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from .config import SegmenterConfig
from .map_fusion import SCALES, FusedMaps
from .resampling import resized


class Attention(nn.Module):
    """With its residual connection and LayerNorm. Positions are added to queries and keys, never to values."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.norm = nn.LayerNorm(width)

    def _split(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def memory(self, rows: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values of [N, rows, width]."""
        return self._split(self.key(rows + positions)), self._split(self.value(rows))

    def forward(
        self, prompts: Tensor, positions: Tensor, memory: tuple[Tensor, Tensor], allowed: Tensor | None = None
    ) -> Tensor:
        attended = scaled_dot_product_attention(self._split(self.query(prompts + positions)), *memory, allowed)
        return self.norm(prompts + self.out(attended.transpose(1, 2).flatten(2)))


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, feed_forward: int) -> None:
        super().__init__()
        self.to_image, self.among_prompts = Attention(width, heads), Attention(width, heads)
        self.feed_forward = nn.Sequential(nn.Linear(width, feed_forward), nn.ReLU(), nn.Linear(feed_forward, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, prompts: Tensor, positions: Tensor, image: tuple[Tensor, Tensor], allowed: Tensor) -> Tensor:
        prompts = self.to_image(prompts, positions, image, allowed)
        prompts = self.among_prompts(prompts, positions, self.among_prompts.memory(prompts, positions))
        return self.norm(prompts + self.feed_forward(prompts))


class Scene(NamedTuple):
    """The work on a batch of photos that does not depend on the prompts, so that adaptation does it once."""

    maps: FusedMaps
    memories: list[tuple[Tensor, Tensor]]  # for each layer
    pixels_at_scale: list[Tensor]  # the pixel map as [N, width, h * w]


class Decoder(nn.Module):
    def __init__(self, config: SegmenterConfig) -> None:
        super().__init__()
        classes, width = len(config.base) + 1, config.width
        self.prompts, self.positions = (nn.Parameter(torch.randn(classes, width)) for _ in range(2))
        self.token_norm, self.levels = nn.LayerNorm(width), nn.Parameter(torch.zeros(SCALES, width))
        self.layers = nn.ModuleList(
            DecoderLayer(width, config.heads, config.feed_forward) for _ in range(config.layers)
        )
        first, second, third = (nn.Linear(width, width) for _ in range(3))
        self.head = nn.Sequential(nn.LayerNorm(width), first, nn.ReLU(), second, nn.ReLU(), third)

    def scene(self, maps: FusedMaps) -> Scene:
        scales = [
            (self.token_norm(scale.flatten(2).mT) + level, sine_positions(scale))
            for scale, level in zip(maps[:SCALES], self.levels, strict=True)
        ]
        memories = [layer.to_image.memory(*scales[depth % SCALES]) for depth, layer in enumerate(self.layers)]  # type: ignore[union-attr, operator]
        pixels = [resized(maps.pixels.detach(), scale.shape[-2:]).flatten(2) for scale in maps[:SCALES]]
        return Scene(maps, memories, pixels)

    def class_vectors(
        self, scene: Scene, prompts: Tensor, positions: Tensor, between: Callable[[Tensor], Tensor] = lambda same: same
    ) -> Tensor:
        """[classes, width] -> [N, classes, width], refined on each photo. `between` runs around every layer."""
        prompts = between(prompts.expand(len(scene.maps.pixels), -1, -1))
        for depth, layer in enumerate(self.layers):
            with torch.no_grad():
                inside = self.head(prompts) @ scene.pixels_at_scale[depth % SCALES] >= 0
                allowed = inside | ~inside.any(-1, keepdim=True)
            prompts = between(layer(prompts, positions, scene.memories[depth], allowed[:, None]))
        return self.head(prompts)

    def forward(self, scene: Scene) -> Tensor:
        """[N, base classes + 1, H, W]; the last is the background."""
        return dot_with_map(self.class_vectors(scene, self.prompts, self.positions), scene.maps.pixels)


def dot_with_map(vectors: Tensor, maps: Tensor) -> Tensor:
    """[N, classes, width] or [classes, width], and [N, width, H, W] -> [N, classes, H, W]"""
    return (vectors.expand(len(maps), -1, -1) @ maps.flatten(2)).unflatten(2, maps.shape[-2:])


def sine_positions(maps: Tensor) -> Tensor:
    """[h * w, width]: sines and cosines of the row and the column, each taken as an angle from 0 to 2 pi."""
    _, width, rows, columns = maps.shape
    rates = 10_000 ** -(torch.arange(width // 4) / (width // 4))
    places = torch.cartesian_prod(*((torch.arange(side) + 0.5) * 2 * torch.pi / side for side in (rows, columns)))
    angles = (places[..., None] * rates).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], 1).to(maps)
