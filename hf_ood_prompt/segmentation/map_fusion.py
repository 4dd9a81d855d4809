"""The backbone's four maps, fused top-down into three scales for the decoder and one pixel map."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import normalize

from .config import NORM_GROUPS
from .features import Features
from .resampling import resized

SCALES = 3
STEM_WIDTH = 16


class FusedMaps(NamedTuple):
    """All that the decoder and the head see of a batch of photos. Each is [N, channels, h, w]."""

    coarse: Tensor
    middle: Tensor
    fine: Tensor
    pixels: Tensor
    semantic: Tensor
    """One of the backbone's own maps, at unit length. It still holds what base training had no use for."""


class MapFusion(nn.Module):
    def __init__(self, channels: Sequence[int], semantic_level: int, width: int) -> None:
        super().__init__()
        self.semantic_level = semantic_level
        self.laterals = nn.ModuleList(nn.Conv2d(count, width, 1) for count in channels)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1, groups=width),
                nn.GroupNorm(NORM_GROUPS, width),
                nn.GELU(),
                nn.Conv2d(width, width, 1),
            )
            for _ in channels
        )
        # Edges within a patch come from the photo itself.
        self.stem = nn.Sequential(nn.Conv2d(3, STEM_WIDTH, 4, 2, 1), nn.GELU(), nn.Conv2d(STEM_WIDTH, width, 1))

    def forward(self, features: Features) -> FusedMaps:
        like = next(self.parameters())
        maps, fused = [each.to(like) for each in features.maps], list[Tensor]()
        deeper = None
        for level in reversed(range(len(maps))):
            # Deep maps reach the fine scales at their own resolution, not through the coarsest scale.
            lateral = self.laterals[level](maps[level])
            deeper = lateral if deeper is None else lateral + resized(deeper, lateral.shape[-2:])
            size = [side >> level for side in features.size]
            merged = sum((resized(coarser, size) for coarser in fused[-1:]), resized(deeper, size))
            if level == 0:
                merged = merged + self.stem(features.photo.to(like) / 64 - 2)
            fused.append(merged + self.blocks[level](merged))
        return FusedMaps._make([*fused, normalize(maps[self.semantic_level], dim=1)])
