"""From words to embeddings. Each goes through the text tower once, and then comes from the cache."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from ..backbones.base import TEMPLATE, Backbone
from ..distributed import map_shares
from .cache import EmbeddingCache
from .cached_stream import cache_key

# An interrupted run loses at most this many.
WORDS_A_WRITE = 512


@torch.no_grad()
def embed_words(backbone: Backbone, words: Sequence[str], distributed: bool = False) -> Tensor:
    """[len(words), D], in the usual template. With `distributed`, the processes of a distributed run each do a part."""
    prompts = [backbone.tokenize(TEMPLATE.format(word)) for word in words]
    for prompt, word in zip(prompts, words, strict=True):
        backbone.check_fits(prompt, word)
    fingerprint = f"{backbone.text_fingerprint()} {backbone.dtype}" if words else ""
    keys = [cache_key(fingerprint, str(prompt)) for prompt in prompts]

    def work(share: range) -> list[np.ndarray]:
        with closing(EmbeddingCache()) as cache:
            found = zip(share, cache.read([keys[index] for index in share]), strict=True)
            rows = {index: row for index, row in found if row is not None}
            missing = [index for index in share if index not in rows]
            for start in range(0, len(missing), WORDS_A_WRITE):
                batch = missing[start : start + WORDS_A_WRITE]
                encoded = backbone.embed_prompts([prompts[index] for index in batch], backbone.dtype).cpu().numpy()
                rows.update(zip(batch, encoded, strict=True))
                cache.write({keys[index]: rows[index] for index in batch})
        return [rows[index] for index in share]

    rows = np.array(map_shares(work, len(words), distributed), dtype=np.float32)
    return torch.from_numpy(rows.reshape(len(words), backbone.embedding_size))
