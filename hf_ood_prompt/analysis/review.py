"""Which unlabelled photos to ask the owner about, and which rejected ones look like a new class."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.unknown import UNKNOWN_LABEL
from ..detection.head import ROWS_AT_ONCE, Head
from ..detection.memory import Memory
from ..embedding.embedder import ImageEmbedder, Subset
from ..errors import quoted, warn
from ..images.decoding import ImageSource, as_given, source_path
from ..images.losses import Losses
from .answers import write_answers

# The best-scoring photos are nearly all known and rightly labelled, so their answers teach little.
LOWER_SHARE = 0.65
# Many questions reach further up, where the look-alikes that deceive it most are.
PHOTOS_A_QUESTION = 3
# Beyond this many photos, an even sample of them is clustered.
MOST_CLUSTERED = 3000
# In 1 - cosine. Camera frames of one scene are closer than this.
DUPLICATE_DISTANCE = 0.01
SMALLEST_GROUP = 3


@dataclass(frozen=True)
class Question:
    """A photo to ask about. One that is a file can itself be used as a path."""

    image: Any = field(repr=False)
    """As it was given."""
    index: int
    """Its place among the images that were given."""
    path: str | None
    guess: str
    """The model's class for it, or "unknown"."""
    id_score: float

    def __fspath__(self) -> str:
        if self.path is None:
            raise TypeError(f"Image {self.index} is no file. Use its `image`.")
        return self.path


class Review(list[Question]):
    """The questions, most telling first. `groups` has the rejected photos that resemble each other, largest first."""

    def __init__(self, questions: Iterable[Question] = (), groups: Iterable[list[Question]] = ()) -> None:
        super().__init__(questions)
        self.groups = list(groups)

    def save(self, file: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the sheet that `update(answers=file)` reads once its column `answer` is filled in.

        Args:
            file: The CSV file.
            overwrite: Replace a file that is there.

        Raises:
            InputError: The file exists, or the images are no files.
        """
        write_answers(file, [(each.path, each.guess) for each in self], overwrite)

    def save_groups(self, file: str | os.PathLike[str], overwrite: bool = False) -> None:
        """The same kind of sheet, with every photo of every group.

        Args:
            file: The CSV file.
            overwrite: Replace a file that is there.

        Raises:
            InputError: The file exists, or the images are no files.
        """
        rows = [(each.path, f"group {number}") for number, group in enumerate(self.groups, 1) for each in group]
        write_answers(file, rows, overwrite)


class Pool(NamedTuple):
    """What a review needs of each photo: far less than its features, and in float16, since there may be very many."""

    scores: Tensor
    labels: Tensor
    embeddings: Tensor
    points: Tensor
    """In the head's similarity space."""

    @classmethod
    def of(cls, head: Head, rows: Iterator[Tensor], most: int) -> "Pool | None":
        columns, count = list[Tensor](), 0
        while batch := list(islice(rows, ROWS_AT_ONCE)):
            features = torch.stack(batch)
            spaces = head.embeddings(features).half(), head.similarity_space(features).half()
            predicted = head.predict(features)
            parts = predicted.scores, predicted.labels, *spaces
            columns = columns or [part.new_empty(most, *part.shape[1:]) for part in parts]
            for column, part in zip(columns, parts, strict=True):
                column[count : count + len(batch)] = part
            count += len(batch)
        return cls(*(column[:count] for column in columns)) if count else None


def review_images(
    memory: Memory,
    embedder: ImageEmbedder,
    class_names: Sequence[str],
    sources: Sequence[ImageSource],
    count: int,
    random: bool,
) -> Review:
    """Unreadable files and learned photos are passed over."""
    passed_over = set(memory.learned_digests)
    unreadable: list[str] = []
    indices: list[int] = []
    order = np.random.default_rng(0).permutation(len(sources)) if random else np.arange(len(sources))

    def new_rows() -> Iterator[Tensor]:
        photos = embedder.stream(Subset(sources, order), losses=Losses())
        for index, photo in zip(order.tolist(), photos, strict=True):
            if random and len(indices) == count:
                break
            if photo.error:
                unreadable.append(photo.error.name)
            elif photo.digest not in passed_over:
                indices.append(index)
                if random:  # A sample counts each file once.
                    passed_over.add(photo.digest)
                yield photo.features[0]

    pool = Pool.of(memory.head, new_rows(), min(count, len(sources)) if random else len(sources))
    if unreadable:
        warn(f"Passed over {len(unreadable):,} unreadable images: {quoted(unreadable)}.")
    return review_pool(memory, class_names, sources, indices, pool, None if random else count)


def review_pool(
    memory: Memory,
    class_names: Sequence[str],
    images: Sequence[Any],
    indices: Sequence[int],
    pool: Pool | None,
    count: int | None,
) -> Review:
    """The pool is of the images at `indices`. Without a `count`, all are asked about."""
    if pool is None:
        return Review()
    scores, labels = pool.scores, pool.labels
    threshold = memory.head.threshold_value("default")
    rejected = scores < (-torch.inf if threshold is None else threshold)

    def question(row: int) -> Question:
        image, guess = images[indices[row]], UNKNOWN_LABEL if rejected[row] else class_names[int(labels[row])]
        return Question(as_given(image), indices[row], source_path(image), guess, float(scores[row]))

    if count is None:
        return Review(map(question, range(len(indices))))
    order = scores.argsort(stable=True)
    lower = max(round(LOWER_SHARE * len(order)), PHOTOS_A_QUESTION * count)
    asked = _central(memory, pool, _sample(order[:lower]), _sample(order[lower:]), count)
    groups = _groups(memory, pool, _sample(rejected.nonzero().flatten()))
    return Review(map(question, asked), ([question(row) for row in group] for group in groups))


def _sample(rows: Tensor) -> Tensor:
    return rows[torch.linspace(0, len(rows) - 1, min(len(rows), MOST_CLUSTERED)).round().long()]


def _central(memory: Memory, pool: Pool, rows: Tensor, spare: Tensor, count: int) -> list[int]:
    """The photo nearest each k-means centre, of large clusters first: its answer speaks for its neighbours."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    points = pool.points[rows].float().numpy()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct photos than centres
        clusters = KMeans(min(count, len(rows)), n_init=3, random_state=0).fit(points)
    sizes = np.bincount(clusters.labels_, minlength=clusters.n_clusters)
    central = rows[clusters.transform(points).argmin(0)[np.argsort(-sizes, kind="stable")]]
    # Where centres fall on near-duplicates, the lowest scores fill their places.
    candidates = torch.cat([central, rows, spare])
    embeddings = torch.nn.functional.normalize(pool.embeddings[candidates].float(), dim=-1)
    closest = min(DUPLICATE_DISTANCE, memory.class_width() / 5)
    chosen: list[int] = []
    free = torch.ones(len(candidates), dtype=torch.bool)
    while len(chosen) < count and free.any():
        place = int(free.int().argmax())
        chosen.append(int(candidates[place]))
        free &= 1 - embeddings @ embeddings[place] > closest
        free[place] = False
    return chosen


def _groups(memory: Memory, pool: Pool, rows: Tensor) -> list[list[int]]:
    """Photos that are as close to each other as those of a known class are."""
    from sklearn.cluster import AgglomerativeClustering

    if len(rows) < SMALLEST_GROUP:
        return []
    clustering = AgglomerativeClustering(
        None, metric="cosine", linkage="average", distance_threshold=memory.group_width()
    )
    labels = torch.as_tensor(clustering.fit_predict(pool.points[rows].float().numpy()))
    groups = [rows[labels == label].tolist() for label in labels.unique()]
    return sorted((group for group in groups if len(group) >= SMALLEST_GROUP), key=len, reverse=True)
