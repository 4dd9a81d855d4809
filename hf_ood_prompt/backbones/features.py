"""An image's features: one row that holds all that a decision needs of it."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import InputError
from .base import GRID, Backbone
from .descriptors import COLOUR_SIZE, EDGES_SIZE, describe
from .feature_maps import FeatureBackbone
from .precision import autocast

LAST_LAYER, MIDDLE_LAYER, ENCODER, CENTRE, REGIONS = "last_layer", "middle_layer", "encoder", "centre", "regions"
COLOUR, EDGES = "colour", "edges"


@dataclass
class FeatureExtractor:
    """A row is the backbone's embedding, its middle layer's summary, any second encoder's, and any local detail."""

    backbone: Backbone
    encoder: FeatureBackbone | None = None
    with_regions: bool = False
    with_descriptors: bool = False
    """They come last, so that the rows of older models are the start of today's."""

    @property
    def columns(self) -> dict[str, tuple[int, int]]:
        """Where each part of a row starts and stops."""
        widths = {LAST_LAYER: self.backbone.embedding_size, MIDDLE_LAYER: self.backbone.middle_size}
        widths |= {ENCODER: self.encoder.channels[-1]} if self.encoder else {}
        if self.with_regions:
            widths |= {CENTRE: self.backbone.middle_size, REGIONS: GRID**2 * self.backbone.region_size}
        widths |= {COLOUR: COLOUR_SIZE, EDGES: EDGES_SIZE} if self.with_descriptors else {}
        return dict(zip(widths, pairwise(accumulate(widths.values(), initial=0)), strict=True))

    @property
    def width(self) -> int:
        return max(stop for _, stop in self.columns.values())

    @property
    def summary_width(self) -> int:
        """Without the local detail, which is most of a row."""
        return self.columns[CENTRE][0] if self.with_regions else self.width

    @property
    def detail(self) -> str:
        """What a whole photo's row has beyond a crop's, for the cache's keys."""
        return " with centre and regions" * self.with_regions + ", colour and edges" * self.with_descriptors

    def fingerprint(self) -> str:
        """A hash of all that decides an image's row, its `detail` aside."""
        return self.backbone.image_fingerprint() + (self.encoder.fingerprint() if self.encoder else "")

    def __call__(self, pixel_values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The backbone's preprocessed pixels [N, 3, H, W] -> [N, width]. Both encoders see the same square."""
        features, start = self.backbone.pixel_features(pixel_values, dtype), self.columns[MIDDLE_LAYER][1]
        if self.encoder is not None:
            second = self.encoder.embed(self._levels(pixel_values), dtype)
            features = torch.cat([features[:, :start], second.to(features.device), features[:, start:]], dim=1)
        if self.with_descriptors:
            with autocast(features.device, torch.float32):
                described = describe(self._levels(pixel_values.to(features.device, torch.float32)) / 255)
            features = torch.cat([features, described], dim=1)
        return features[:, : self.width]

    def _levels(self, pixel_values: Tensor) -> Tensor:
        """From 0 to 255, as before the backbone's normalisation."""
        settings = self.backbone.preprocessing_settings()
        mean, std = (pixel_values.new_tensor(settings[name])[:, None, None] for name in ("mean", "std"))
        return (pixel_values * std + mean) / settings["rescale"]


def checked_features(features: ArrayLike, width: int) -> Tensor:
    """[N, width] in float32 on the CPU, from one row or many that a caller has kept."""
    rows = features.detach().cpu().float() if isinstance(features, Tensor) else torch.tensor(np.array(features, "f4"))
    if rows.shape != (0,) and (rows.ndim not in (1, 2) or rows.shape[-1] != width):
        raise InputError(
            f"This model decides on rows of {width} features, and got the shape {tuple(rows.shape)}. "
            "Pass what its own `embed` gives."
        )
    return rows.reshape(-1, width)
