"""The words that count against an image: those that the user names, and those that are mined."""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from ..backbones.base import TEMPLATE, Backbone
from ..data.labels import readable_name
from ..data.text_embedding import embed_words
from ..errors import check_range
from ..mining.word_graph import wordnet
from ..mining.words import mine_words
from .evidence.fitting import TRIED_TRUST
from .evidence.names import FULL_TRUST_LOGITS, name_trust
from .head import IDLikeHead

MAX_WORDS = 100_000
WORDS_A_CLASS, FEWEST_WORDS, MOST_WORDS = 24, 120, 2400
# A mined word that fits some class's shots to within this of their own name would count against known photos.
MARGIN_LOGITS = 2.0
# Above this, two texts differ by rounding alone.
SAME_TEXT_COSINE = 0.9995


def clean_words(words: Iterable[str], backbone: Backbone) -> list[str]:
    """Each word once, checked against the text encoder's length."""
    cleaned = list(dict.fromkeys(filter(None, map(str.strip, [words] if isinstance(words, str) else words))))
    check_range("The number of words", len(cleaned), 0, MAX_WORDS)
    for word in cleaned:
        backbone.check_fits(backbone.tokenize(TEMPLATE.format(readable_name(word))), word)
    return cleaned


def captured_classes(head: IDLikeHead, words: Tensor, margin: float = 0.0) -> Tensor:
    """[words, K]: whether a word fits a class's shots as well as their own name does, and as a trusted name would."""
    means = head.per_class(head.embeddings(head.shots))
    bar = torch.maximum(head.own_logits(head.zero_shot), head.scale * means @ head.blank + FULL_TRUST_LOGITS)
    return (head.logits(words, means) >= bar - margin) | (words @ head.zero_shot.T > SAME_TEXT_COSINE)


def with_mined_words(
    head: IDLikeHead,
    backbone: Backbone,
    class_texts: Sequence[str],
    count: int | None,
    shared: bool = False,
) -> IDLikeHead:
    """The words come sorted by how closely they fit some class. `count` is how many may be encoded."""
    # A name that says nothing about its own photos has no telling neighbours.
    trusted = (name_trust(head) >= TRIED_TRUST).nonzero().flatten().tolist()
    if count is None:
        count = min(max(WORDS_A_CLASS * len(trusted), FEWEST_WORDS), MOST_WORDS)
    found = {}
    if count and trusted:
        targets = {index: head.class_means[index] for index in trusted}
        embed = partial(embed_words, backbone, shared=shared)
        found = mine_words(wordnet(), class_texts, targets, embed, count, head.vetoed_words)
    words, embeddings = list(found), torch.stack([head.blank, *found.values()])[1:]
    order = (embeddings @ head.class_means.T).amax(-1).argsort(descending=True, stable=True)
    order = order[~captured_classes(head, embeddings, MARGIN_LOGITS).any(-1)[order]]
    return head.changed(mined=embeddings[order], mined_words=[words[row] for row in order])
