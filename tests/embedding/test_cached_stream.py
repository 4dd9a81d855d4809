import hashlib
from contextlib import closing

import pytest

from hf_ood_prompt import OODPromptWarning
from hf_ood_prompt.embedding.cache import FILE_NAME, EmbeddingCache
from hf_ood_prompt.embedding.cached_stream import CachedStream
from hf_ood_prompt.images.decoding import UnreadableImageError, decode_image


class Corners(CachedStream):
    """A photo's first pixel."""

    encoded = 0

    def settings(self):
        return "corners 1"

    def prepare(self, source, losses):
        return decode_image(source)

    def encode(self, prepared):
        self.encoded += 1
        return prepared.getpixel((0, 0))

    def to_bytes(self, result):
        return bytes(result)

    def from_bytes(self, stored):
        return tuple(stored)


@pytest.mark.parametrize("use_cache", [True, False])
def test_results_keep_their_order_and_their_keys(folders, empty_cache, use_cache):
    files = [folders.train / "red/0.png", folders.train / "lost.png", folders.train / "green/0.png"]
    red, green = (decode_image(file).getpixel((0, 0)) for file in files[::2])
    stream = Corners(use_cache)
    for _ in range(2):
        sources, results = zip(*stream.results(files), strict=True)
        assert list(sources) == files
        assert results[::2] == (red, green)
        assert isinstance(results[1], UnreadableImageError)
    assert stream.encoded == (2 if use_cache else 4)
    digest = hashlib.sha256(files[0].read_bytes()).hexdigest()
    key = hashlib.sha256(f"corners 1 {digest}".encode()).digest()
    with closing(EmbeddingCache()) as cache:
        assert cache.read_bytes([key]) == [bytes(red) if use_cache else None]


def test_a_damaged_cache_is_told_of_once(folders, empty_cache):
    empty_cache.mkdir()
    (empty_cache / FILE_NAME).write_bytes(b"not a database" * 100)
    stream = Corners(use_cache=True)
    with pytest.warns(OODPromptWarning, match="delete it") as told:
        for _ in range(2):
            list(stream.results([folders.train / "red/0.png"]))
    assert len(told) == 1
    assert stream.encoded == 2
