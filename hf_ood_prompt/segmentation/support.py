"""The support photos as adaptation sees them: fused maps and targets, without the photos."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..errors import InputError, quoted
from .config import SegmenterConfig
from .map_fusion import FusedMaps
from .resampling import resized

PHOTOS_A_BATCH = 8


@dataclass
class Support:
    """In batches of one shape, and in float16, which is how they are saved."""

    maps: list[FusedMaps]
    targets: list[Tensor]  # [N, H, W]: an index into the logits, or -1

    @classmethod
    def of(cls, photos: Iterable[tuple[FusedMaps, Tensor]]) -> Self:
        by_shape: dict[torch.Size, list[list[Tensor]]] = {}
        for maps, targets in photos:
            parts = [*(each.half().cpu() for each in maps), targets.short().cpu()]
            by_shape.setdefault(targets.shape, []).append(parts)
        batches = [
            [torch.cat(parts) for parts in zip(*alike[start : start + PHOTOS_A_BATCH], strict=True)]
            for alike in by_shape.values()
            for start in range(0, len(alike), PHOTOS_A_BATCH)
        ]
        return cls([FusedMaps._make(batch[:-1]) for batch in batches], [batch[-1] for batch in batches])

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"support.{index}.{name}": tensor
            for index, (maps, targets) in enumerate(zip(self.maps, self.targets, strict=True))
            for name, tensor in {**maps._asdict(), "targets": targets}.items()
        }

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        batches = range(sum(name.endswith(".targets") for name in tensors))
        maps = [FusedMaps._make(tensors[f"support.{index}.{name}"] for name in FusedMaps._fields) for index in batches]
        return cls(maps, [tensors[f"support.{index}.targets"] for index in batches])

    def pixel_counts(self, classes: int) -> Tensor:
        return torch.cat([targets[targets >= 0] for targets in self.targets]).long().bincount(minlength=classes)

    def novel_means(self, config: SegmenterConfig) -> tuple[Tensor, Tensor]:
        """The means of the pixel map and of the semantic map over all of each novel class's pixels."""
        novel = torch.arange(len(config.added)) + len(config.base) + 1
        counts = self.pixel_counts(len(config.output_ids))[novel, None]
        if lost := [name for name, count in zip(config.added, counts, strict=True) if not count]:
            raise InputError(
                f"The novel class {quoted(lost)} is too small in every support photo to be seen at the model's "
                "resolution. Use closer photos, or train the base model with more --pixels."
            )

        def mean_of(maps: Iterable[Tensor]) -> Tensor:
            sums = []
            for each, targets in zip(maps, self.targets, strict=True):
                shares = resized((targets[:, None] == novel[:, None, None]).float(), each.shape[-2:])
                sums.append(torch.einsum("nkhw,nchw->kc", shares, each.float()) * targets.numel() / each[:, 0].numel())
            return torch.stack(sums).sum(0) / counts

        return mean_of(maps.pixels for maps in self.maps), mean_of(maps.semantic for maps in self.maps)
