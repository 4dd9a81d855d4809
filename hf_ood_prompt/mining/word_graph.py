"""WordNet's common nouns, linked by "is a kind of". scripts/build_word_graph.py makes the file."""

import json
import lzma
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files

PLURALS = (("", ""), ("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe"))


def spelling(text: str) -> str:
    """Without the letter case and the punctuation in which a folder's name and a dictionary's differ."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold().replace("'", "")))


class WordGraph:
    """Senses are numbers. Each has its words, the usual one first, and the senses that it is a kind of."""

    def __init__(self, words: Sequence[Sequence[str]], parents: Sequence[Sequence[int]]) -> None:
        self.words, self.parents = words, parents
        self.children: list[list[int]] = [[] for _ in words]
        self._senses: dict[str, list[int]] = defaultdict(list)
        for sense, (own_words, own_parents) in enumerate(zip(words, parents, strict=True)):
            for parent in own_parents:
                self.children[parent].append(sense)
            for word in dict.fromkeys(map(spelling, own_words)):
                self._senses[word].append(sense)

    def senses(self, name: str) -> list[int]:
        """Of the longest known phrase in the name, and of equally long ones the last: English puts the thing last."""
        parts = spelling(name).split()
        for length in range(len(parts), 0, -1):
            for start in range(len(parts) - length, -1, -1):
                phrase = " ".join(parts[start : start + length])
                if len(phrase) > 2 and phrase[0].isalpha():  # Numbers and letters are nouns too, but name nothing.
                    forms = (phrase.removesuffix(end) + stem for end, stem in PLURALS if phrase.endswith(end))
                    if found := [sense for form in forms for sense in self._senses.get(form, [])]:
                        return list(dict.fromkeys(found))
        return []

    def lineage(self, senses: Iterable[int]) -> set[int]:
        """The senses, all that they are kinds of, and all their own kinds: the words that a photo of them may fit."""
        senses = list(senses)
        return _reachable(senses, self.parents) | _reachable(senses, self.children)


def _reachable(senses: list[int], links: Sequence[Sequence[int]]) -> set[int]:
    found = ring = set(senses)
    while ring := {to for sense in ring for to in links[sense]} - found:
        found |= ring
    return found


@cache
def wordnet() -> WordGraph:
    saved = json.loads(lzma.decompress(files(__package__).joinpath("wordnet/nouns.json.xz").read_bytes()))
    parents = [[sense + step for step in steps] for sense, steps in enumerate(saved["parents"])]
    return WordGraph([words.split("|") for words in saved["words"]], parents)
