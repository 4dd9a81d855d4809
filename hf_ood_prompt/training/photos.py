"""The photos of a training run, chosen and checked."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..data.labels import label_ids
from ..data.unknown import split_unknown
from ..embedding.cache import remember_paths
from ..embedding.copies import BRIGHTNESS_CELLS, CheckedPhotos, check_photos, originals, refuse_blank, remember_sketches
from ..embedding.embedder import ImageEmbedder, Subset
from ..embedding.image_set import ImageSet, data_name, warn_of_shared_photos, with_labels
from ..errors import InputError, warn
from ..images.decoding import ImageSource, decode_image, source_name
from ..images.losses import INVISIBLE, NEARLY_WHITE, Losses
from ..images.sources import image_sources, readable_rows
from ..mining.miner import MinedCrops, mine_crops
from ..text import as_cell
from ..writing import replacing_file
from .framing import warn_of_cut_sides

# Copies that a draw brings to light are dropped, and the photos are drawn again.
MOST_DRAWS = 10
# A sketch takes over 1 kB. Of more photos than this, only those that are drawn are sketched.
MOST_SKETCHED_AHEAD = 100_000

Split = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From labels to the places among them of the shots and of the held-out photos."""


class _Pool:
    """The photos to draw from. Each is checked when it is first drawn: all of a large data set would take hours."""

    def __init__(self, sources: Sequence[ImageSource], labels: np.ndarray) -> None:
        self.sources = sources
        self.labels = labels
        self.rows = np.arange(len(labels))
        self.skipped = 0
        self._sketch_of: dict[int, np.ndarray] = {}
        self._drawn: set[int] = set()
        self._original_of: dict[int, int] = {}

    def drop_unreadable(self) -> None:
        """This checks every photo, so that neither the draw nor the counts include an unreadable one."""
        if len(self.rows) <= MOST_SKETCHED_AHEAD:
            readable = self._check(self.rows.tolist(), skip_unreadable=True)
        else:
            readable = readable_rows(self.sources, self.rows, skip_unreadable=True, distributed=True)
        self.skipped = len(self.rows) - len(readable)
        self.rows = np.array(readable, dtype=np.int64)

    def draw(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the shots and of the held-out photos, without copies."""
        for _ in range(MOST_DRAWS):
            shot_places, held_out_places = split(self.labels[self.rows])
            shots = self.rows[shot_places]
            held_out = self.rows[held_out_places]
            self._drawn.update(shots.tolist(), held_out.tolist())
            self._check(sorted(self._drawn - self._sketch_of.keys()), skip_unreadable=False)
            self._refuse_invisible()
            copies = self._drop_copies()
            if not copies:
                break
        shots = np.setdiff1d(shots, copies)
        held_out = np.setdiff1d(held_out, copies)
        refuse_blank(self.sources[int(shots[0])], [self._sketch_of[row] for row in self._drawn])
        self._warn_of_copies()
        return shots, held_out

    def image_set(self, name: str, rows: np.ndarray, skipped: int = 0) -> ImageSet:
        sketches = [self._sketch_of[row] for row in rows]
        return ImageSet(name, CheckedPhotos(self.sources, rows, sketches), self.labels[rows], skipped)

    def _check(self, rows: list[int], skip_unreadable: bool) -> list[int]:
        """Keep the sketches of the readable ones, and return their rows."""
        if not rows:
            return []
        photos = check_photos(self.sources, rows, skip_unreadable, distributed=True)
        readable = list(photos.rows)
        self._sketch_of.update(zip(readable, photos.sketches, strict=True))
        return readable

    def _drop_copies(self) -> list[int]:
        """Drop and return those of the photos drawn so far that copy an earlier one of their class."""
        rows = sorted(self._drawn - self._original_of.keys())
        sketches = np.stack([self._sketch_of[row] for row in rows])
        copies = []
        for row, first in zip(rows, originals(sketches, self.labels[rows]), strict=True):
            if rows[first] != row:
                self._original_of[row] = rows[first]
                copies.append(row)
        self.rows = np.setdiff1d(self.rows, copies)
        return copies

    def _refuse_invisible(self) -> None:
        """White shapes on transparency all look alike, so at most one class can be known by them."""
        invisible: dict[int, ImageSource] = {}
        for row in sorted(self._drawn):
            label = int(self.labels[row])
            if label not in invisible and self._sketch_of[row][: BRIGHTNESS_CELLS**2].min() >= NEARLY_WHITE - 1:
                losses = Losses(quiet=True)
                decode_image(self.sources[row], losses=losses)
                if INVISIBLE in losses.kinds:
                    invisible[label] = self.sources[row]
        if len(invisible) > 1:
            cause = INVISIBLE.format(repr(source_name(invisible[min(invisible)])))
            raise InputError(f"Training photos of {len(invisible):,} classes look blank. {cause}")

    def _warn_of_copies(self) -> None:
        if not self._original_of:
            return
        row = min(self._original_of)
        copy = source_name(self.sources[row])
        original = source_name(self.sources[self._original_of[row]])
        warn(
            f"{len(self._original_of):,} training photos are copies of others, as {copy!r} is of {original!r}. Each "
            "photo counts once: a copy teaches nothing, and would flatter the threshold. Add other photos."
        )


@dataclass
class TrainingPhotos:
    name: str
    shots: ImageSet
    held_out: ImageSet
    outliers: ImageSet | None
    counts: list[int]
    """Of each class's readable photos, whether or not they take part. Copies count once."""
    sketches: list[np.ndarray]
    """Of the shots, then of the held-out photos."""

    @classmethod
    def choose(
        cls,
        dataset: Any,
        outliers: Any,
        class_names: list[str],
        split: Split,
        skip_unreadable: bool,
    ) -> "TrainingPhotos":
        dataset = with_labels(dataset)
        if not hasattr(dataset, "features"):
            raise InputError("train_dataset must be a datasets.Dataset with 'image' and 'label', as load_images gives.")
        dataset, unknown = split_unknown(dataset, class_names)
        if unknown is not None:
            given = [] if outliers is None else image_sources(outliers)
            outliers = [*image_sources(unknown), *given]

        labels = label_ids(dataset, class_names)
        pool = _Pool(image_sources(dataset), labels)
        if skip_unreadable:
            pool.drop_unreadable()
        shot_rows, held_out_rows = pool.draw(split)
        shots = pool.image_set("training photos", shot_rows, pool.skipped)
        held_out = pool.image_set("held-out photos", held_out_rows)

        sets = [shots, held_out]
        outlier_set = None
        if outliers is not None:
            outlier_set = ImageSet.of(outliers, "outliers", None, skip_unreadable, distributed=True)
            sets.append(outlier_set)
        warn_of_shared_photos(sets, class_names)

        counts = np.bincount(labels[pool.rows], minlength=len(class_names)).tolist()
        sketches = [*shots.sketches, *held_out.sketches]
        return cls(data_name(dataset, "unnamed"), shots, held_out, outlier_set, counts, sketches)

    def check_framing(self) -> None:
        """For a backbone that sees only the central square."""
        labels = [photos.labels for photos in (self.shots, self.held_out) if photos.labels is not None]
        warn_of_cut_sides(self.shots.sources, np.stack(self.sketches), np.concatenate(labels))

    def mine(
        self, rows: np.ndarray, embedder: ImageEmbedder, class_texts: Tensor, crops: int, keep: int, seed: int
    ) -> MinedCrops:
        """The crops of some of the shots."""
        assert self.shots.labels is not None
        sources = Subset(self.shots.sources, rows)
        return mine_crops(embedder, sources, self.shots.labels[rows], class_texts, crops, keep, seed, distributed=True)

    def remember(self) -> None:
        """On this machine: for the report's crops, for explanations, and to know copies of these photos later."""
        for photos in filter(None, (self.shots, self.held_out, self.outliers)):
            remember_sketches(photos.digests, photos.sketches)
            remember_paths(photos.digests, photos.sources)

    def write_list(self, file: Path, class_names: Sequence[str]) -> None:
        """A CSV of the photos that take part: path, label, and "shot" or "held out"."""
        with (
            replacing_file(file) as scratch,
            scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream,
        ):
            writer = csv.writer(stream)
            writer.writerow(["path", "label", "role"])
            for role, photos in (("shot", self.shots), ("held out", self.held_out)):
                assert photos.labels is not None
                for source, label in zip(photos.sources, photos.labels, strict=True):
                    writer.writerow([as_cell(source_name(source)), as_cell(class_names[label]), role])
