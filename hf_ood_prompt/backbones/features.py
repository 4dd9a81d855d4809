"""An image's features: one row that holds all that a decision needs of it."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import InputError
from .base import Backbone
from .feature_maps import FeatureBackbone

LAST_LAYER, MIDDLE_LAYER, ENCODER = "last_layer", "middle_layer", "encoder"


@dataclass
class FeatureExtractor:
    """A row is the backbone's embedding, the summary of its middle layer, then any second encoder's embedding."""

    backbone: Backbone
    encoder: FeatureBackbone | None = None

    @property
    def columns(self) -> dict[str, tuple[int, int]]:
        """Where each part of a row starts and stops."""
        last, both = self.backbone.embedding_size, self.backbone.embedding_size + self.backbone.middle_size
        columns = {LAST_LAYER: (0, last), MIDDLE_LAYER: (last, both)}
        return columns | ({ENCODER: (both, both + self.encoder.channels[-1])} if self.encoder else {})

    @property
    def width(self) -> int:
        return max(stop for _, stop in self.columns.values())

    def fingerprint(self) -> str:
        """A hash of all that decides an image's row."""
        return self.backbone.image_fingerprint() + (self.encoder.fingerprint() if self.encoder else "")

    def __call__(self, pixel_values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The backbone's preprocessed pixels [N, 3, H, W] -> [N, width]. Both encoders see the same square."""
        features = self.backbone.pixel_features(pixel_values, dtype)
        if self.encoder is None:
            return features
        settings = self.backbone.preprocessing_settings()
        mean, std = (pixel_values.new_tensor(settings[name])[:, None, None] for name in ("mean", "std"))
        second = self.encoder.embed((pixel_values * std + mean) / settings["rescale"], dtype)
        return torch.cat([features, second.to(features.device)], dim=1)


def checked_features(features: ArrayLike, width: int) -> Tensor:
    """[N, width] in float32 on the CPU, from one row or many that a caller has kept."""
    rows = features.detach().cpu().float() if isinstance(features, Tensor) else torch.tensor(np.array(features, "f4"))
    if rows.shape != (0,) and (rows.ndim not in (1, 2) or rows.shape[-1] != width):
        raise InputError(
            f"This model decides on rows of {width} features, and got the shape {tuple(rows.shape)}. "
            "Pass what its own `embed` gives."
        )
    return rows.reshape(-1, width)
