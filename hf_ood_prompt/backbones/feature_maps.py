"""Frozen vision models as sources of four feature maps, from shallow to deep."""

import hashlib
import math
from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .frozen import ORIGINS, FrozenModel, changes_of, name_of, signature_of
from .layer_outputs import outputs_of
from .precision import autocast

LEVELS = 4
MOST_ELONGATED = 4


class FeatureBackbone(FrozenModel):
    semantic_level: ClassVar[int]
    """The map that best tells objects apart while still showing where they are."""

    @property
    @abstractmethod
    def channels(self) -> list[int]: ...

    @property
    @abstractmethod
    def patch_size(self) -> int:
        """The stride of the third map."""

    @abstractmethod
    def _maps(self, pixel_values: Tensor) -> list[Tensor]: ...

    def signature(self) -> list[float]:
        return signature_of(self.model.parameters()) + self._changes

    def fingerprint(self) -> str:
        """A hash of all that decides the maps of given pixels."""
        config = self.model.config
        architecture = [getattr(config, name, None) for name in ("hidden_act", "num_attention_heads", "layer_norm_eps")]
        # Batch norm's statistics are buffers.
        weights = self._hash_of([*self.model.parameters(), *self.model.buffers()])
        return hashlib.sha256(f"{weights}{architecture}{self._normalization()}{self.dtype}".encode()).hexdigest()

    def input_size(self, width: int, height: int, pixels: int) -> tuple[int, int]:
        """About `pixels` in all, in about the photo's shape, in whole cells of the coarsest scale."""
        aspect, cell = min(max(width / height, 1 / MOST_ELONGATED), MOST_ELONGATED), 2 * self.patch_size
        across, down = (max(1, round(math.sqrt(pixels * ratio) / cell)) for ratio in (aspect, 1 / aspect))
        return across * cell, down * cell

    def _normalization(self) -> tuple[list[float], list[float]]:
        processor = self.image_processor
        return (list(processor.image_mean), list(processor.image_std)) if processor.do_normalize else ([0.0], [1.0])

    def _normalized(self, pixels: Tensor) -> Tensor:
        mean, std = (torch.tensor(values, device=self.device)[:, None, None] for values in self._normalization())
        return ((pixels.to(self.device) / 255 - mean) / std).to(self.model.dtype)

    def embed(self, pixels: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """[N, 3, H, W] from 0 to 255 -> [N, channels[-1]] of unit length: the model's own summary of each image."""
        with autocast(self.device, dtype or self.dtype):
            pooled = self._output(self._normalized(pixels)).pooler_output
        return normalize(pooled.flatten(1).float(), dim=-1)

    def _output(self, pixel_values: Tensor) -> Any:
        return self.model(pixel_values)

    @torch.no_grad()
    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        """[N, 3, H, W] from 0 to 255 -> four [N, channels, h, w] in float16.

        Each position has mean 0 and variance 1 over its channels, so that every family and depth has one scale.
        """
        with autocast(self.device, self.dtype):
            maps = self._maps(self._normalized(pixels))
        last = (each.float().movedim(1, -1) for each in maps)
        return [torch.layer_norm(each, each.shape[-1:]).half().movedim(-1, 1) for each in last]


class ResNetFeatures(FeatureBackbone):
    """The four stages, at strides 4 to 32."""

    semantic_level = 2
    patch_size = 16

    @property
    def channels(self) -> list[int]:
        return list(self.model.config.hidden_sizes)

    def _maps(self, pixel_values: Tensor) -> list[Tensor]:
        with outputs_of(self.model.encoder.stages) as maps:
            self.model(pixel_values)
        return maps


class TransformerFeatures(FeatureBackbone):
    """The patch tokens after each quarter of the layers."""

    semantic_level = 3

    @property
    def channels(self) -> list[int]:
        return [self.model.config.hidden_size] * LEVELS

    @property
    def patch_size(self) -> int:
        return self.model.config.patch_size

    @abstractmethod
    def _states(self, pixel_values: Tensor) -> Any:
        """[N, tokens, width] after each layer. Class and register tokens come first."""

    def _maps(self, pixel_values: Tensor) -> list[Tensor]:
        states = self._states(pixel_values)
        rows, columns = (side // self.patch_size for side in pixel_values.shape[-2:])
        depths = (math.ceil(len(states) * level / LEVELS) - 1 for level in range(1, LEVELS + 1))
        return [states[depth][:, -rows * columns :].unflatten(1, (rows, columns)).movedim(-1, 1) for depth in depths]


class Dinov2Features(TransformerFeatures):
    def _states(self, pixel_values: Tensor) -> Any:
        with outputs_of(self.model.encoder.layer) as states:
            self.model(pixel_values)
        return [self.model.layernorm(state) for state in states]


class VisionTowerFeatures(TransformerFeatures):
    """The vision tower of CLIP or SigLIP."""

    def __init__(self, model: Any, **options: Any) -> None:
        self._name = name_of(model)
        super().__init__(getattr(model, "vision_model", model), **options)
        self._changes = changes_of(model)
        self._origins = vars(model).get(ORIGINS, {})

    @property
    def name(self) -> str:
        return self.kept_in or self._name

    def _output(self, pixel_values: Tensor) -> Any:
        return self.model(pixel_values, interpolate_pos_encoding=True)

    def _states(self, pixel_values: Tensor) -> Any:
        with outputs_of(self.model.encoder.layers) as states:
            self._output(pixel_values)
        return states


FEATURE_FAMILIES: dict[str, type[FeatureBackbone]] = {
    **dict.fromkeys(("dinov2", "dinov2_with_registers"), Dinov2Features),
    "resnet": ResNetFeatures,
    **dict.fromkeys(("clip", "clip_vision_model", "siglip", "siglip_vision_model"), VisionTowerFeatures),
}
