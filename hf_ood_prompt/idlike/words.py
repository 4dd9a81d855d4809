"""The words that count against an image: those that the user names, and those that are mined."""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from ..backbones.base import TEMPLATE, Backbone
from ..data.labels import readable_name
from ..embedding.words import embed_words
from ..errors import check_range, quoted, warn
from ..mining.word_graph import spelling, wordnet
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


def warn_of_captures(head: IDLikeHead, class_names: Sequence[str], words: Sequence[str], embeddings: Tensor) -> None:
    for word, classes in zip(words, captured_classes(head, embeddings), strict=True):
        if captured := [class_names[k] for k in classes.nonzero().flatten()]:
            warn(
                f"The negative word {word!r} captures the known class {quoted(captured)}: "
                "it describes the training photos as well as a name does, and will count against them. Remove it."
            )


def with_mined_words(
    head: IDLikeHead, backbone: Backbone, class_texts: Sequence[str], count: int | None, shared: bool = False
) -> IDLikeHead:
    """In place of any that it had. `count` is how many may be encoded."""
    head = head.changed(mined=head.mined[:0], mined_words=[])
    return with_more_mined_words(head, backbone, class_texts, range(len(class_texts)), count, shared)


def with_more_mined_words(
    head: IDLikeHead,
    backbone: Backbone,
    class_texts: Sequence[str],
    classes: Sequence[int],
    count: int | None = None,
    shared: bool = False,
) -> IDLikeHead:
    """With the neighbours of some classes, and without words that describe any. Those closest to a class come first."""
    targets = torch.where(head.counts[:, None] > 0, head.class_means, head.zero_shot)
    # A name that says nothing about its own photos has no telling neighbours.
    telling = (name_trust(head) >= TRIED_TRUST) | (head.counts == 0)
    searched = {index: targets[index] for index in classes if telling[index]}
    found = dict(zip(head.mined_words, head.mined, strict=True))
    if count is None:
        count = min(max(WORDS_A_CLASS * len(searched), FEWEST_WORDS - len(found)), MOST_WORDS)
    if (count and searched) or (found and classes):
        embed = partial(embed_words, backbone, shared=shared)
        found = mine_words(wordnet(), class_texts, searched, embed, count, found)
    vetoed = set(map(spelling, head.vetoed_words))
    words = [word for word in found if spelling(word) not in vetoed]
    embeddings = torch.stack([head.blank, *(found[word] for word in words)])[1:]
    order = (embeddings @ targets.T).amax(-1).argsort(descending=True, stable=True)
    order = order[~captured_classes(head, embeddings, MARGIN_LOGITS).any(-1)[order]]
    return head.changed(mined=embeddings[order], mined_words=[words[row] for row in order])
