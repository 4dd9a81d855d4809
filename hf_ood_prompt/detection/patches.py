"""Scores of an image's patches, such as GL-MCM. Features hold no patch embeddings, so they take a pass of their own."""

import hashlib
import struct
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..backbones.base import Backbone
from ..backbones.precision import autocast
from ..embedding.cached_stream import CachedStream
from ..images.decoding import ImageSource, UnreadableImageError
from ..images.losses import Losses
from ..images.views import decode_for


class _PatchScorer(CachedStream[Tensor, float]):
    def __init__(self, backbone: Backbone, texts: Tensor, formula: Callable[[Tensor], Tensor], use_cache: bool) -> None:
        super().__init__(use_cache)
        self.backbone = backbone
        self.texts = texts
        self.formula = formula

    def settings(self) -> str:
        texts = hashlib.sha256(self.texts.numpy().tobytes()).hexdigest()
        return f"gl_mcm {self.backbone.image_fingerprint()} {texts}"

    def prepare(self, source: ImageSource, losses: Losses | None) -> Tensor:
        return self.backbone.preprocess([decode_for(source, self.backbone.image_size, losses=losses)])

    def encode(self, prepared: Tensor) -> float:
        backbone = self.backbone
        with autocast(backbone.device, backbone.dtype):
            embeddings = backbone.patch_embeddings(prepared.to(backbone.device, backbone.model.dtype))[0]
        cosines = normalize(embeddings.float().cpu(), dim=-1) @ self.texts.T
        return float(self.formula(cosines))

    def to_bytes(self, result: float) -> bytes:
        return struct.pack("<d", result)

    def from_bytes(self, stored: bytes) -> float:
        return struct.unpack("<d", stored)[0]


@torch.no_grad()
def patch_scores(
    backbone: Backbone,
    texts: Tensor,
    formula: Callable[[Tensor], Tensor],
    sources: Sequence[ImageSource],
    use_cache: bool,
) -> Tensor:
    """[N], in float64, by a `formula` of each image's cosines to the classes' texts [K, D]."""
    _ = backbone.image_processor  # loaded once, before the threads want it
    scorer = _PatchScorer(backbone, texts, formula, use_cache)
    scores = []
    for _, score in scorer.results(sources, "Scoring patches" if len(sources) > 1 else None):
        if isinstance(score, UnreadableImageError):
            raise score
        scores.append(score)
    return torch.tensor(scores, dtype=torch.float64)
