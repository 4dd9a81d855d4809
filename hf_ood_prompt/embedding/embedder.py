"""From image files to features. Threads read and decode while the backbone encodes; they or an accelerator crop."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from ..backbones.base import Backbone
from ..backbones.feature_maps import FeatureBackbone
from ..backbones.features import COLOUR, REGIONS, FeatureExtractor
from ..distributed import map_shares
from ..images.decoding import ImageSource, UnreadableImageError, as_given
from ..images.losses import Losses
from ..images.threads import CORES, THREADS, map_ahead, runs_of
from ..images.views import WHOLE_PHOTO, View, cut_view, decode_for, draw_views
from ..progress import count_passes, progress_bar
from .cache import EmbeddingCache
from .cached_stream import cache_key, read_and_hash
from .cutter import DeviceCutter

VIEW_FIELDS = len(View._fields)
VIEWS_A_PIECE = 16


@dataclass
class EmbeddedPhoto:
    """Row 0 of `views` [1 + M, 5] and `features` [1 + M, F] is the whole photo. Crops follow; they lack regions."""

    source: ImageSource
    digest: str = ""
    error: UnreadableImageError | None = None
    keys: list[bytes] = field(default_factory=list)
    rows: list[np.ndarray | None] = field(default_factory=list)  # a view, then its features
    cached: bool = False

    @property
    def given(self) -> Any:
        return as_given(self.source)

    @property
    def views(self) -> Tensor:
        return self._stacked()[:, :VIEW_FIELDS]

    @property
    def features(self) -> Tensor:
        return self._stacked()[:, VIEW_FIELDS:]

    def _stacked(self) -> Tensor:
        if self.error:
            raise self.error
        rows = [row for row in self.rows if row is not None]
        stacked = np.zeros((len(self.rows), max(map(len, rows))), dtype=np.float32)
        for padded, row in zip(stacked, rows, strict=True):
            padded[: len(row)] = row
        return torch.from_numpy(stacked)


class _Piece(NamedTuple):
    photo: EmbeddedPhoto
    image: Image | None
    views: dict[int, View]  # by row


@dataclass
class _Pending:
    photo: EmbeddedPhoto
    index: int
    view: View
    pixels: Tensor  # the view's own; or, in uint8, the photo that it is yet to be cut from


class ImageEmbedder:
    def __init__(
        self,
        backbone: Backbone,
        encoder: FeatureBackbone | None = None,
        *,
        batch_size: int | None = None,
        use_cache: bool = True,
        parts: Collection[str] = (),
    ) -> None:
        """`parts` are those of the rows that a model decides on."""
        self.backbone, self.extractor = backbone, FeatureExtractor(backbone, encoder, REGIONS in parts, COLOUR in parts)
        # On a CPU, small batches stay in its caches. In bfloat16, any but a single image maps fresh buffers each pass.
        on_cpu = 1 if backbone.dtype == torch.bfloat16 else 4
        self.batch_size = batch_size or (on_cpu if backbone.device.type == "cpu" else 128)
        self.use_cache, self.one_by_one = use_cache, batch_size == 1
        self.cuts_on_device = backbone.device.type != "cpu"

    def stream(
        self,
        sources: Iterable[ImageSource],
        *,
        crops: int = 0,
        seed: int = 0,
        description: str = "Encoding images",
        losses: Losses | None = None,
    ) -> Iterator[EmbeddedPhoto]:
        """Each photo in order, in flat memory. An unreadable one comes with its `error` set."""
        _ = self.backbone.image_processor  # loaded once, before the threads want it
        losses = losses if self.use_cache else Losses()  # Only predictions go without, and nothing has checked theirs.
        with ExitStack() as stack:
            cache = stack.enter_context(closing(EmbeddingCache())) if self.use_cache else None
            fingerprint = self.extractor.fingerprint() if cache else ""
            cutter = DeviceCutter.of(self.backbone) if self.cuts_on_device else None
            # Its pixels differ from Pillow's by rounding, which must not reach a later run on the CPU.
            fingerprint += " cut on the device" if cutter else ""
            total = len(sources) if isinstance(sources, Sized) else None
            bar = stack.enter_context(progress_bar(description, total, "photo"))

            def read(source: ImageSource) -> list[_Piece]:
                return self._read(source, crops, seed, cache, fingerprint, cutter, losses)

            # Two stages, so that however many crops a photo has, only a few batches of pixels wait at a time.
            views = min(1 + crops, VIEWS_A_PIECE)
            reads = max(CORES, self.batch_size // views) if self.cuts_on_device else THREADS
            cuts = reads if cutter else max(reads, 2 * self.batch_size // views)
            for run in runs_of(sources, self.one_by_one):
                pieces = chain.from_iterable(map_ahead(read, run, reads))
                cut = map_ahead(lambda piece: self._cut(piece, cutter), pieces, cuts)
                for photo in self._encode_in_order(cut, cache, cutter):
                    bar.update()
                    count_passes(1 + crops, photo.cached)
                    yield photo

    def embed(
        self,
        sources: Sequence[ImageSource],
        description: str = "Encoding images",
        distributed: bool = False,
        losses: Losses | None = None,
    ) -> Tensor:
        """[N, F]. With `distributed`, the processes of a distributed run each do a part."""

        def work(rows: range) -> list[np.ndarray]:
            photos = self.stream(Subset(sources, rows), description=description, losses=losses)
            return [photo.features[0].numpy() for photo in photos]

        rows = map_shares(work, len(sources), distributed)
        return torch.from_numpy(np.array(rows, dtype=np.float32).reshape(len(rows), self.extractor.width))

    def _read(
        self,
        source: ImageSource,
        crops: int,
        seed: int,
        cache: EmbeddingCache | None,
        fingerprint: str,
        cutter: DeviceCutter | None,
        losses: Losses | None,
    ) -> list[_Piece]:
        """The views that the cache lacks; one empty piece where there is nothing to encode."""
        photo = EmbeddedPhoto(source, rows=[None] * (1 + crops))
        try:
            if cache:
                source, photo.digest = read_and_hash(source)
                names = ["whole" + self.extractor.detail, *(f"crop {seed} {index}" for index in range(crops))]
                photo.keys = [cache_key(fingerprint, photo.digest, name) for name in names]
                photo.rows = cache.read(photo.keys)
            missing = [index for index, row in enumerate(photo.rows) if row is None]
            if not missing:
                photo.cached = True
                return [_Piece(photo, None, {})]
            image = decode_for(source, self.backbone.image_size, losses=losses)
        except UnreadableImageError as error:
            photo.error, photo.rows = error, []
            return [_Piece(photo, None, {})]
        views = [WHOLE_PHOTO, *(draw_views(image, crops, seed) if crops else [])]
        step = len(missing) if cutter and cutter.takes(image) else VIEWS_A_PIECE
        starts = range(0, len(missing), step)
        return [_Piece(photo, image, {i: views[i] for i in missing[start : start + step]}) for start in starts]

    def _cut(self, piece: _Piece, cutter: DeviceCutter | None) -> tuple[EmbeddedPhoto, list[_Pending]]:
        photo, image, views = piece
        if image is None:
            return photo, []
        if cutter and cutter.takes(image):
            staged = cutter.staged(np.asarray(image))
            return photo, [_Pending(photo, i, view, staged) for i, view in views.items()]
        size = self.backbone.image_size
        pixels = self.backbone.preprocess([cut_view(image, view, size) if i else image for i, view in views.items()])
        return photo, [_Pending(photo, i, view, row) for (i, view), row in zip(views.items(), pixels, strict=True)]

    def _encode_in_order(
        self,
        pieces: Iterable[tuple[EmbeddedPhoto, list[_Pending]]],
        cache: EmbeddingCache | None,
        cutter: DeviceCutter | None,
    ) -> Iterator[EmbeddedPhoto]:
        waiting: deque[EmbeddedPhoto] = deque()
        queue: list[_Pending] = []
        running: list[tuple[list[_Pending], Tensor]] = []

        def advance() -> None:
            """Start the next batch before storing the last, so that an accelerator works while the host does."""
            batch, queue[:] = queue[: self.batch_size], queue[self.batch_size :]
            pixels = _pixels_of(batch, cutter) if batch else None
            done, running[:] = [(items, features.cpu()) for items, features in running], []
            if pixels is not None:
                with torch.no_grad():
                    (running if self.cuts_on_device else done).append((batch, self.extractor(pixels)))
            for items, features in done:
                self._store(items, features.cpu().numpy(), cache)

        for photo, pending in pieces:
            if not waiting or waiting[-1] is not photo:
                waiting.append(photo)
            if cutter and pending and pending[0].pixels.dtype == torch.uint8:
                sent = cutter.send(pending[0].pixels)  # from this thread, so on the stream that reads it
                for item in pending:
                    item.pixels = sent
            queue += pending
            # A short batch goes too where cached photos would otherwise pile up behind it.
            while len(queue) >= self.batch_size or ((queue or running) and len(waiting) > 4 * self.batch_size):
                advance()
            while waiting and all(row is not None for row in waiting[0].rows):
                yield waiting.popleft()
        while queue or running:
            advance()
        yield from waiting

    def _store(self, batch: list[_Pending], features: np.ndarray, cache: EmbeddingCache | None) -> None:
        whole_rows = np.concatenate([np.array([item.view for item in batch], dtype=np.float32), features], axis=1)
        summary = VIEW_FIELDS + self.extractor.summary_width
        rows = [row[:summary].copy() if item.index else row for item, row in zip(batch, whole_rows, strict=True)]
        for item, row in zip(batch, rows, strict=True):
            item.photo.rows[item.index] = row
        if cache:
            cache.write({item.photo.keys[item.index]: row for item, row in zip(batch, rows, strict=True)})


def _pixels_of(batch: list[_Pending], cutter: DeviceCutter | None) -> Tensor:
    if cutter is None:
        return torch.stack([item.pixels for item in batch])
    parts = []
    for (_, is_crop), group in groupby(batch, lambda item: (id(item.pixels), item.index > 0)):
        items = list(group)
        pixels, crops = items[0].pixels, [item.view for item in items] if is_crop else None
        parts.append(cutter(pixels, crops) if pixels.dtype == torch.uint8 else cutter.send(pixels[None]))
    return torch.cat(parts)


class Subset(Sequence[ImageSource]):
    """Some rows of a lazy sequence, as lazy."""

    def __init__(self, sources: Sequence[ImageSource], rows: Sequence[int] | np.ndarray) -> None:
        self.sources, self.rows = sources, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> ImageSource:  # type: ignore[override]
        return self.sources[int(self.rows[index])]
