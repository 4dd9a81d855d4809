"""What lies nearest each OOD prompt. It is recorded at the end of training, since crops' features are not saved."""

from typing import Any

import torch
from torch import Tensor

from ..backbones.base import Backbone
from ..embedding.words import embed_words
from ..fewshot.support import Words
from ..fewshot.words import FEWEST_WORDS, MOST_WORDS, WORDS_A_CLASS
from ..mining.miner import MinedCrops
from ..mining.word_graph import wordnet
from ..mining.words import mine_words

WORDS_A_PROMPT = 5
CROPS_A_PROMPT = 3


@torch.autocast("cpu", enabled=False)
def words_towards(prompts: Tensor, class_texts: list[str], names: Tensor, backbone: Backbone) -> Words:
    """Neighbours in WordNet, searched from each class towards its nearest prompt. All processes must call this."""
    targets = dict(enumerate(prompts[(names @ prompts.T).argmax(-1)]))
    count = min(max(WORDS_A_CLASS * len(names), FEWEST_WORDS), MOST_WORDS)
    found = mine_words(wordnet(), class_texts, targets, lambda words: embed_words(backbone, words, True), count)
    return Words(tuple(found), torch.stack(list(found.values())) if found else names[:0])


@torch.autocast("cpu", enabled=False)
def nearest_words(prompts: Tensor, vocabulary: Words) -> list[list[str]]:
    """For each of the [C, D] prompts, nearest first."""
    cosines = prompts @ vocabulary.embeddings.T
    best = cosines.topk(min(WORDS_A_PROMPT, len(vocabulary.words))).indices
    return [[vocabulary.words[index] for index in row] for row in best.tolist()]


@torch.autocast("cpu", enabled=False)
def with_nearest_crops(
    examples: list[dict[str, Any]], prompts: Tensor, mined: MinedCrops, labels: Tensor
) -> list[dict[str, Any]]:
    """`MinedCrops.examples`, where each photo also lists under "near" its crops that are nearest a prompt.

    Kept with their photo, they are forgotten with it, and never pushed without the examples.
    """
    size = prompts.shape[1]
    ends = (mined.id_embeddings, mined.outlier_embeddings)
    cosines = torch.cat([end[..., :size].float() @ prompts.T for end in ends], dim=1)  # [N, crops, C]
    boxes = torch.cat([mined.id_boxes, mined.outlier_boxes], dim=1)
    photos = {example["digest"]: dict(example) for example in examples}
    for prompt, own in enumerate(cosines.flatten(0, 1).T):
        for index in own.topk(min(CROPS_A_PROMPT, len(own))).indices.tolist():
            row, column = divmod(index, cosines.shape[1])
            digest = mined.digest[row]
            photo = photos.setdefault(digest, {"label": int(labels[row]), "digest": digest, "id": [], "outlier": []})
            crop = {
                "prompt": prompt,
                "end": "id" if column < mined.id_boxes.shape[1] else "outlier",
                "box": boxes[row, column].tolist(),
                "similarity": float(own[index]),
            }
            photo.setdefault("near", []).append(crop)
    return list(photos.values())
