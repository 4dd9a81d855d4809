"""Which photos are copies of each other. A copy is no new evidence, and no fair test of its original.

The same file or the same pixels are known by digest and embedding. A photo that was saved again, in another size or
quality, is known by its sketch: the backbone's features cannot tell that from another photo of the same thing.
"""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..errors import InputError
from ..images.decoding import ImageSource, content_digest, decode_image, source_name
from ..images.losses import NARROW, Losses
from ..images.sources import look_at_readable
from ..images.threads import THREADS, map_ahead
from .cache import EmbeddingCache
from .embedder import Subset

SAME_EMBEDDING_COSINE = 0.99999
# A sketch is the brightness on a grid of this many cells a side, and the colour on a coarser one.
BRIGHTNESS_CELLS, COLOUR_CELLS = 16, 4
SKETCH_SIZE = BRIGHTNESS_CELLS**2 + 2 * COLOUR_CELLS**2
# A photo is decoded to at least this side. With another, sketches would differ from those in users' caches.
DECODED_SIDE = 8 * BRIGHTNESS_CELLS
# Saving again moves no cell by more than this many of 255 levels, and little beside the photo's own contrast.
MOST_LEVELS, MOST_SHARE_OF_CONTRAST = 5.0, 0.25
BLANK_LEVELS = 2.5
SKETCHES = "sketches"


class CheckedPhotos(Subset):
    """Rows that are known to be readable, with the sketches [N, SKETCH_SIZE] that checking them gave."""

    def __init__(
        self, sources: Sequence[ImageSource], rows: Sequence[int] | np.ndarray, sketches: Sequence[np.ndarray]
    ) -> None:
        super().__init__(sources, rows)
        self.sketches = np.array(sketches, np.float32).reshape(-1, SKETCH_SIZE)


def check_photos(
    sources: Sequence[ImageSource], rows: Iterable[int], skip_unreadable: bool, distributed: bool = False
) -> CheckedPhotos:
    """One small decoding finds the unreadable photos, before long work starts, and sketches the others."""
    found = look_at_readable(sources, rows, _sketch_of_image, DECODED_SIDE, skip_unreadable, distributed)
    return CheckedPhotos(sources, [row for row, _ in found], [own for _, own in found])


def sketch(source: ImageSource) -> np.ndarray:
    return _sketch_of_image(decode_image(source, min_side=DECODED_SIDE))


def _sketch_of_image(image: Image.Image) -> np.ndarray:
    bands = image.convert("YCbCr").split()
    sides = (BRIGHTNESS_CELLS, COLOUR_CELLS, COLOUR_CELLS)
    small = (b.convert("F").resize((n, n), Image.Resampling.BILINEAR) for b, n in zip(bands, sides, strict=True))
    return np.concatenate([np.asarray(band).ravel() for band in small])


def sketches_of(sources: Iterable[ImageSource]) -> np.ndarray:
    """[N, SKETCH_SIZE]. Checked photos are not decoded again."""
    if isinstance(sources, CheckedPhotos):
        return sources.sketches
    return np.array(list(map_ahead(sketch, sources, 4 * THREADS)), np.float32).reshape(-1, SKETCH_SIZE)


def refuse_blank(first: ImageSource, sketches: Iterable[np.ndarray]) -> None:
    """16-bit photos that all come out as the same flat grey would be taken for copies, or for wrongly labelled."""
    if np.ptp([row[: BRIGHTNESS_CELLS**2] for row in sketches]) <= BLANK_LEVELS:
        decode_image(first, losses=(losses := Losses(quiet=True)))
        if NARROW in losses.kinds:
            raise InputError(f"All the training photos look blank. {NARROW.format(repr(source_name(first)))}")


class _SketchIndex:
    """Rows of NaN stand for photos whose sketch is not known."""

    def __init__(self, sketches: np.ndarray) -> None:
        from scipy.spatial import KDTree

        self.sketches, self.rows = sketches, np.flatnonzero(~np.isnan(sketches[:, 0]))
        self.tree = KDTree(sketches[self.rows])

    def copies_of(self, own: np.ndarray) -> list[int]:
        if np.isnan(own[0]):
            return []
        close = self.rows[self.tree.query_ball_point(own, MOST_LEVELS, p=np.inf)]
        differences = np.sqrt(np.square(self.sketches[close] - own).mean(1))
        return close[differences <= MOST_SHARE_OF_CONTRAST * own[: BRIGHTNESS_CELLS**2].std()].tolist()


def originals(sketches: np.ndarray, labels: Sequence[Hashable] | np.ndarray | None = None) -> np.ndarray:
    """For each row, the first one with its label that it is a copy of, which may be itself."""
    index, first = _SketchIndex(sketches), np.full(len(sketches), -1)
    for row in range(len(sketches)):
        for other in index.copies_of(sketches[row]) if first[row] < 0 else ():
            if first[other] < 0 and (labels is None or labels[other] == labels[row]):
                first[other] = row
    return first


@dataclass(frozen=True)
class Identities:
    """What some photos are known by."""

    digests: Sequence[str]
    embeddings: Tensor  # [N, D]
    sketches: np.ndarray  # [N, SKETCH_SIZE]

    @classmethod
    def of(cls, sources: Sequence[ImageSource], embeddings: Tensor) -> Self:
        return cls(list(map(content_digest, sources)), embeddings, sketches_of(sources))

    @classmethod
    def recalled(cls, digests: Sequence[str], embeddings: Tensor) -> Self:
        """Of a model's photos. A sketch shows its photo, so it stays on the machine where that was learned."""
        with closing(EmbeddingCache(quiet=True, table=SKETCHES)) as cache:
            rows = cache.read([digest.encode() for digest in digests])
        known: list[Any] = [np.full(SKETCH_SIZE, np.nan) if row is None else row for row in rows]
        return cls(digests, embeddings, np.array(known, np.float32).reshape(-1, SKETCH_SIZE))

    @cached_property
    def _index(self) -> _SketchIndex:
        return _SketchIndex(self.sketches)

    def same_among(self, others: "Identities") -> list[list[int]]:
        """For each photo, the rows of the others that are the same file or have the same pixels."""
        by_digest: dict[str, list[int]] = {}
        for row, digest in enumerate(others.digests):
            by_digest.setdefault(digest, []).append(row)
        found = [set(by_digest.get(digest, ()) if digest else ()) for digest in self.digests]
        for start in range(0, len(found), 256):
            close = self.embeddings[start : start + 256] @ others.embeddings.T > SAME_EMBEDDING_COSINE
            for row, other in close.nonzero().tolist():
                # A small mark may hardly move the embedding. Where the sketches are known, they must agree too.
                if not (abs(self.sketches[start + row] - others.sketches[other]) > MOST_LEVELS).any():
                    found[start + row].add(other)
        return list(map(sorted, found))

    def copies_among(self, others: "Identities") -> list[list[int]]:
        """As `same_among`, and also those that were saved again."""
        pairs = zip(self.same_among(others), self.sketches, strict=True)
        return [sorted({*same, *others._index.copies_of(own)}) for same, own in pairs]

    def are_among(self, others: "Identities") -> Tensor:
        """[N]: which photos have a copy among the others."""
        return torch.tensor([bool(rows) for rows in self.copies_among(others)], dtype=torch.bool)


def remember_sketches(digests: Iterable[str], sketches: Iterable[np.ndarray]) -> None:
    with closing(EmbeddingCache(quiet=True, table=SKETCHES)) as cache:
        cache.write({digest.encode(): row for digest, row in zip(digests, sketches, strict=True)})
