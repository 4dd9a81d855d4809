"""GL-MCM (Miyai et al., 2023). With p(x) the softmax over the cosines to the class names:

    score = max p(the image's embedding) + max over patches of max p(that patch's embedding)

Features hold no patches, so it takes a pass of its own.
"""

import hashlib
from collections.abc import Iterator, Sequence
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
from .scores import max_softmax


@torch.no_grad()
def gl_mcm(backbone: Backbone, texts: Tensor, sources: Sequence[ImageSource], use_cache: bool) -> Tensor:
    """[N], in float64, against the classes' texts [K, D]."""

    def score(source: ImageSource) -> bytes:
        pixels = backbone.preprocess([decode_for(source, backbone.image_size)])
        with autocast(backbone.device, backbone.dtype):
            embeddings = backbone.patch_embeddings(pixels.to(backbone.device, backbone.model.dtype))[0]
        best = max_softmax(normalize(embeddings.float().cpu(), dim=-1) @ texts.T)
        return (best[0] + best[1:].max()).numpy().astype("<f8").tobytes()

    def cached_scores() -> Iterator[bytes]:
        settings = f"gl_mcm {backbone.image_fingerprint()} {hashlib.sha256(texts.numpy().tobytes()).hexdigest()}"
        with closing(EmbeddingCache()) as cache:
            for source in sources:
                key = hashlib.sha256(f"{settings} {content_digest(source)}".encode()).digest()
                if (value := cache.read_bytes([key])[0]) is None:
                    cache.write_bytes({key: (value := score(source))})
                yield value

    scores = bytearray()
    with progress_bar("GL-MCM", len(sources), "image", hidden=len(sources) < 2) as bar:
        for value in cached_scores() if use_cache else map(score, sources):
            scores += value
            bar.update()
    return torch.from_numpy(np.frombuffer(scores, "<f8").copy())
