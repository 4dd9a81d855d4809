"""Scores of an image's patches, such as GL-MCM. Features hold no patch embeddings, so they take a pass of their own."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..backbones.base import Backbone
from ..backbones.precision import autocast
from ..embedding.cache import EmbeddingCache
from ..images.decoding import ImageSource, content_digest
from ..images.views import decode_for
from ..progress import progress_bar


@torch.no_grad()
def patch_scores(
    backbone: Backbone,
    texts: Tensor,
    formula: Callable[[Tensor], Tensor],
    sources: Sequence[ImageSource],
    use_cache: bool,
) -> Tensor:
    """[N], in float64, by a `formula` of each image's cosines to the classes' texts [K, D]."""

    def score(source: ImageSource) -> bytes:
        pixels = backbone.preprocess([decode_for(source, backbone.image_size)])
        with autocast(backbone.device, backbone.dtype):
            embeddings = backbone.patch_embeddings(pixels.to(backbone.device, backbone.model.dtype))[0]
        return formula(normalize(embeddings.float().cpu(), dim=-1) @ texts.T).numpy().astype("<f8").tobytes()

    def cached_scores() -> Iterator[bytes]:
        settings = f"gl_mcm {backbone.image_fingerprint()} {hashlib.sha256(texts.numpy().tobytes()).hexdigest()}"
        with closing(EmbeddingCache()) as cache:
            for source in sources:
                key = hashlib.sha256(f"{settings} {content_digest(source)}".encode()).digest()
                if (value := cache.read_bytes([key])[0]) is None:
                    cache.write_bytes({key: (value := score(source))})
                yield value

    scores = bytearray()
    with progress_bar("Scoring patches", len(sources), "image", hidden=len(sources) < 2) as bar:
        for value in cached_scores() if use_cache else map(score, sources):
            scores += value
            bar.update()
    return torch.from_numpy(np.frombuffer(scores, "<f8").copy())
