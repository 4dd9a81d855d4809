"""Look-alike words: the neighbours of the class names in WordNet, such as "cello" for violin.

A name has several senses, and a sense has more relatives than are worth encoding. So the search goes on from whichever
word fits the class's photos best: from "boxer" it finds dogs and not athletes.
"""

import heapq
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

import torch
from torch import Tensor

from ..progress import one_bar
from .word_graph import WordGraph, spelling

# New words from one sense at a time, so that one with hundreds of kinds cannot use up the whole count.
WORDS_A_STEP = 8


def mine_words(
    graph: WordGraph,
    class_texts: Sequence[str],
    targets: dict[int, Tensor],
    embed: Callable[[list[str]], Tensor],
    count: int,
    earlier: Mapping[str, Tensor] | None = None,
) -> dict[str, Tensor]:
    """The `earlier` words and up to `count` more, with their embeddings. None names a class, or is of its lineage.

    `targets` has a unit vector [D] for each class to search from, by its index: the mean of its photos.
    """
    own = [graph.senses(text) for text in class_texts]
    lineage = graph.lineage(sense for senses in own for sense in senses)
    barred = {spelling(word) for sense in lineage for word in graph.words[sense]}
    barred |= set(map(spelling, class_texts))
    embeddings = dict(earlier or {})
    count += len(embeddings)
    searches = [_Search(graph, own[index], target) for index, target in targets.items()]
    with one_bar("Finding look-alike words", count - len(embeddings), "word") as bar:
        while len(embeddings) < count and (searches := [search for search in searches if not search.exhausted]):
            wanted: dict[str, None] = {}
            for search in searches:
                wanted |= dict.fromkeys(search.step(lambda word: word not in embeddings and word not in wanted))  # noqa: B023
            if new := list(wanted)[: count - len(embeddings)]:
                embeddings.update(zip(new, embed(new), strict=True))
                bar.update(len(new))
            for search in searches:
                search.rank(embeddings)
    return {word: row for word, row in embeddings.items() if spelling(word) not in barred}


class _Search:
    """Best first, for one class."""

    def __init__(self, graph: WordGraph, senses: list[int], target: Tensor) -> None:
        self.graph, self.target = graph, target
        # A name's senses share its spelling, so their parents must tell them apart. Its own kinds are no look-alikes.
        self._unranked = list(dict.fromkeys(parent for sense in senses for parent in graph.parents[sense]))
        self._seen = {*senses, *self._unranked}
        self._best: list[tuple[float, int, int]] = []  # Of equal fits, the one that was found first.

    @property
    def exhausted(self) -> bool:
        return not (self._best or self._unranked)

    def step(self, is_new: Callable[[str], bool]) -> list[str]:
        """The words that it needs to see next."""
        words = self.graph.words
        if not self._unranked:
            sense = self._best[0][-1]
            relatives = [to for to in (*self.graph.parents[sense], *self.graph.children[sense]) if to not in self._seen]
            new = list(islice((to for to in relatives if is_new(words[to][0])), WORDS_A_STEP))
            self._unranked = [to for to in relatives if to in new or not is_new(words[to][0])]
            self._seen.update(self._unranked)
            if len(self._unranked) == len(relatives):
                heapq.heappop(self._best)
        return [words[sense][0] for sense in self._unranked if is_new(words[sense][0])]

    def rank(self, embeddings: dict[str, Tensor]) -> None:
        for sense in self._unranked:
            if (row := embeddings.get(self.graph.words[sense][0])) is not None:
                heapq.heappush(self._best, (-float(torch.dot(row, self.target)), len(self._seen), sense))
        self._unranked = []
