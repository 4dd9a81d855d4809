"""The words that count against an image: those that the user names, and those that are mined."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..backbones.base import TEMPLATE, Backbone
from ..data.labels import check_characters, readable_name
from ..embedding.words import embed_words
from ..errors import check_range, quoted, warn
from ..mining.word_graph import spelling, wordnet
from ..mining.words import mine_words
from .examples import Examples, WordSearch
from .support import Words
from .terms.names import FULL_TRUST_LOGITS, name_trust
from .weights import LEAST_TRUST, names_share

MAX_WORDS = 100_000
WORDS_A_CLASS, FEWEST_WORDS, MOST_WORDS = 16, 120, 2400
# Words and prompts get parts of the names' share of the weight, so below this they have 2% of it at most.
LEAST_NAMES_SHARE = 0.05
# A mined word that fits some class's shots to within this of their own name would count against known photos.
MARGIN_LOGITS = 2.0
# Above this, two texts differ by rounding alone.
SAME_TEXT_COSINE = 0.9995


def clean_words(words: Iterable[str], backbone: Backbone) -> list[str]:
    """Each word once, checked against the text encoder's length."""
    cleaned = list(dict.fromkeys(filter(None, map(str.strip, [words] if isinstance(words, str) else words))))
    check_range("The number of words", len(cleaned), 0, MAX_WORDS)
    check_characters(cleaned)
    for word in cleaned:
        backbone.check_fits(backbone.tokenize(TEMPLATE.format(readable_name(word))), word)
    return cleaned


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def texts_matter(examples: Examples) -> bool:
    """Whether look-alike words and learned prompts would get enough weight to be worth their time."""
    return examples.terms is None or names_share(examples.support, examples.terms) >= LEAST_NAMES_SHARE


def captured_classes(examples: Examples, words: Tensor, margin: float = 0.0) -> Tensor:
    """[words, K]: whether a word fits a class's shots as well as their own name does, and as a trusted name would."""
    support, zero_shot = examples.support, examples.zero_shot
    means = support.per_class(support.shots[:, : words.shape[1]])
    bar = torch.maximum(support.own_logits(zero_shot), support.scale * means @ support.null_prompt + FULL_TRUST_LOGITS)
    return (support.logits(words, means) >= bar - margin) | (words @ zero_shot.T > SAME_TEXT_COSINE)


def with_negatives(examples: Examples, words: Sequence[str], backbone: Backbone) -> Examples:
    """With more of the user's words. One that describes a class is reported, and kept."""
    known = set(examples.negatives.words)
    if not (new := tuple(word for word in words if word not in known)):
        return examples
    backbone.warn_if_unreadable(new)
    embeddings = embed_words(backbone, [readable_name(word) for word in new])
    for word, classes in zip(new, captured_classes(examples, embeddings), strict=True):
        if captured := [examples.classes[k] for k in classes.nonzero().flatten()]:
            warn(
                f"The negative word {word!r} captures the known class {quoted(captured)}: "
                "it describes the training photos as well as a name does, and will count against them. Remove it."
            )
    return examples.changed(negatives=examples.negatives + Words(new, embeddings))


def _targets(examples: Examples) -> Tensor:
    """[K, D]: what each class looks like, by its shots or else by its name."""
    return torch.where(examples.support.counts[:, None] > 0, examples.support.class_means, examples.zero_shot)


def usable_words(examples: Examples) -> list[int]:
    """The rows of the candidates that count against an image, those closest to a class first."""
    words, embeddings = examples.candidates.words, examples.candidates.embeddings
    order = (embeddings @ _targets(examples).T).amax(-1).argsort(descending=True, stable=True)
    order = order[~captured_classes(examples, embeddings, MARGIN_LOGITS).any(-1)[order]]
    vetoed = set(map(spelling, examples.vetoed))
    return [row for row in order.tolist() if spelling(words[row]) not in vetoed]


def with_searches(
    examples: Examples,
    searches: Sequence[WordSearch],
    class_texts: Sequence[str],
    backbone: Backbone,
    *,
    afresh: bool = False,
    distributed: bool = False,
) -> Examples:
    """With the neighbours of some classes in WordNet. `afresh` drops what earlier searches found."""
    held = dict(zip(examples.candidates.words, examples.candidates.embeddings, strict=True))

    def embed(words: list[str]) -> Tensor:
        new = [word for word in words if word not in held]
        held.update(zip(new, embed_words(backbone, new, distributed), strict=True))
        return torch.stack([held[word] for word in words])

    guides = replace(examples, photos=tuple(photo for photo in examples.photos if photo.guides_words))
    # A name that says nothing about its own photos has no telling neighbours.
    targets, telling = _targets(guides), (name_trust(guides.support) >= LEAST_TRUST) | (guides.support.counts == 0)
    found = {} if afresh else dict(held)
    for search in searches:
        rows = [examples.class_ids[name] for name in search.classes if name in examples.class_ids]
        searched, count = {row: targets[row] for row in rows if telling[row]}, search.count
        if count is None:
            count = min(max(WORDS_A_CLASS * len(searched), FEWEST_WORDS - len(found)), MOST_WORDS)
        if (count and searched) or (found and rows):
            found = mine_words(wordnet(), class_texts, searched, embed, count, found)
    return examples.changed(
        candidates=Words(tuple(found), torch.stack([examples.null_prompt, *found.values()])[1:]),
        searches=(*(() if afresh else examples.searches), *searches),
    )
