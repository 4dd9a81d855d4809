"""A photo's way through the cache: read, hash, look up, and only if it is missing, encode and store."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Generic, TypeVar

from ..images.decoding import ImageSource, UnreadableImageError, content_digest, source_path
from ..images.losses import Losses
from ..images.threads import map_ahead, runs_of
from ..progress import progress_bar
from .cache import EmbeddingCache

Input = TypeVar("Input")
Result = TypeVar("Result")


def read_and_hash(source: ImageSource) -> tuple[ImageSource, str]:
    """What to decode, and its digest.

    Both come from one reading, or an edit between two would be cached under the old photo's key.
    """
    path = source_path(source)
    if path:
        with suppress(OSError):  # hashing words the reason
            source = {"path": path, "bytes": Path(path).read_bytes()}
    return source, content_digest(source)


def cache_key(settings: str, *parts: str) -> bytes:
    return hashlib.sha256(" ".join([settings, *parts]).encode()).digest()


@dataclass
class _Missing(Generic[Input]):
    key: bytes
    prepared: Input


class CachedStream(ABC, Generic[Input, Result]):
    """Encodes one photo at a time, while threads read ahead. A subclass says what is made of a photo."""

    def __init__(self, use_cache: bool) -> None:
        self.use_cache = use_cache
        self._cache_failed = False  # said once, and not at every step of a training

    @abstractmethod
    def settings(self) -> str:
        """All that decides a result, apart from the photo."""

    @abstractmethod
    def prepare(self, source: ImageSource, losses: Losses | None) -> Input:
        """Decode and resize. Several threads call this at once."""

    @abstractmethod
    def encode(self, prepared: Input) -> Result:
        """Run the model, in the caller's thread."""

    @abstractmethod
    def to_bytes(self, result: Result) -> bytes: ...

    @abstractmethod
    def from_bytes(self, stored: bytes) -> Result: ...

    def results(
        self, sources: Iterable[ImageSource], description: str | None = None, losses: Losses | None = None
    ) -> Iterator[tuple[ImageSource, Result | UnreadableImageError]]:
        """Each photo in order, in flat memory. Without a `description` there is no progress bar."""
        with ExitStack() as stack:
            cache = stack.enter_context(closing(EmbeddingCache(quiet=self._cache_failed))) if self.use_cache else None
            total = len(sources) if isinstance(sources, Sized) else None
            bar = stack.enter_context(progress_bar(description or "", total, "photo", hidden=description is None))
            settings = self.settings() if cache else ""
            look_up = partial(self._look_up, cache=cache, settings=settings, losses=losses)
            for source, found in chain.from_iterable(map_ahead(look_up, run) for run in runs_of(sources)):
                result = self._encode_and_store(found, cache) if isinstance(found, _Missing) else found
                if cache and cache.failed:
                    self._cache_failed = True
                yield source, result
                bar.update()

    def _look_up(
        self, source: ImageSource, cache: EmbeddingCache | None, settings: str, losses: Losses | None
    ) -> tuple[ImageSource, Result | _Missing[Input] | UnreadableImageError]:
        try:
            if cache is None:
                return source, _Missing(b"", self.prepare(source, losses))
            content, digest = read_and_hash(source)
            key = cache_key(settings, digest)
            (stored,) = cache.read_bytes([key])
            if stored is None:
                return source, _Missing(key, self.prepare(content, losses))
            return source, self.from_bytes(stored)
        except UnreadableImageError as error:
            return source, error

    def _encode_and_store(self, missing: _Missing[Input], cache: EmbeddingCache | None) -> Result:
        result = self.encode(missing.prepared)
        if cache:
            cache.write_bytes({missing.key: self.to_bytes(result)})
        return result
