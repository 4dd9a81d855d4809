from collections import Counter

import pytest
import torch

from hf_ood_prompt.backbones.loading import load_backbone
from hf_ood_prompt.embedding.words import embed_words
from hf_ood_prompt.mining.word_graph import WordGraph, wordnet
from hf_ood_prompt.mining.words import mine_words

PARENTS = {
    "thing": [],
    "dog": ["thing"],
    "athlete": ["thing"],
    "boxer|pugilist": ["athlete"],
    "boxer": ["dog"],
    "boxer puppy": ["boxer"],
    **{f"breed {index}": ["dog"] for index in range(12)},
    **{f"sport {index}": ["athlete"] for index in range(12)},
}
GRAPH = WordGraph(
    [key.split("|") for key in PARENTS], [[list(PARENTS).index(p) for p in up] for up in PARENTS.values()]
)


def mine(count, earlier=None):
    """From photos of dogs. Also how often each word was encoded."""
    encoded = Counter()

    def embed(words):
        encoded.update(words)
        return torch.tensor([[1.0, 0] if word.startswith(("dog", "breed")) else [0, 1.0] for word in words])

    return list(mine_words(GRAPH, ["Boxers"], {0: torch.tensor([1.0, 0])}, embed, count, earlier)), encoded


def test_the_search_follows_the_sense_that_fits_the_photos():
    words, encoded = mine(15)
    assert words == [f"breed {index}" for index in range(12)]
    assert sum(encoded.values()) == 15


def test_no_word_describes_a_class_or_is_encoded_twice():
    words, encoded = mine(1000, {"breed 3": torch.ones(2), "boxer puppy": torch.ones(2)})
    assert set(words) == {word for word in PARENTS if word.startswith(("breed", "sport"))}
    assert set(encoded.values()) == {1} and "breed 3" not in encoded


@pytest.mark.parametrize(
    ("name", "sibling"), [("violin", "cello"), ("Siberian_huskies", "malamute"), ("ripe lemon", "lime")]
)
def test_the_packaged_graph_knows_look_alikes(name, sibling):
    words = mine_words(wordnet(), [name], {0: torch.ones(1)}, lambda words: torch.ones(len(words), 1), 600)
    assert sibling in words and "entity" not in words


def test_a_code_has_no_neighbours():
    assert wordnet().senses("sku 0417") == wordnet().senses("A 12") == []


def test_each_word_goes_through_the_text_tower_once(backbone, empty_cache, monkeypatch):
    towers, encoded = load_backbone(backbone), []
    expected, encode = towers.embed_names(["cat", "dog", "eel"], "a photo of a {}."), towers._encode
    monkeypatch.setattr(towers, "_encode", lambda prompts: encoded.append(len(prompts)) or encode(prompts))
    embed_words(towers, ["dog", "cat"])
    torch.testing.assert_close(embed_words(towers, ["cat", "dog", "eel"]), expected, atol=1e-5, rtol=0)
    assert encoded == [2, 1]
    towers.token_table.data = towers.token_table.flip(0)
    assert not torch.allclose(embed_words(towers, ["cat"]), expected[:1], atol=1e-3)
