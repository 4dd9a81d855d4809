"""Which unlabelled photos to ask the owner about, and which rejected ones look like a new class."""

import math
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
from ..detection.head import DEFAULT, ROWS_AT_ONCE, Head, signs_of
from ..detection.memory import Memory
from ..detection.shift import CLEAR, LOW_FOR_MOST, Signs, conditions_differ
from ..embedding.embedder import ImageEmbedder, Subset
from ..errors import quoted, warn
from ..images.decoding import ImageSource, as_given, source_path
from ..images.losses import Losses
from .answers import write_answers

# The best-scoring photos are nearly all known and rightly labelled, and the worst are rejected rightly already, so
# their answers teach little. These are shares of the photos, by rising score.
LOWEST_SHARE, LOWER_SHARE = 0.2, 0.75
# A photo that is this many units of the default score under the threshold is no question either.
FAR_UNDER = 3.0
# Under other conditions, this many known photos of each class mend the model.
PHOTOS_A_CLASS = 2
# Many questions reach further up, where the look-alikes that deceive it most are.
PHOTOS_A_QUESTION = 2
# Beyond this many photos, an even sample of them is clustered.
MOST_CLUSTERED = 3000
# In 1 - cosine. Camera frames of one scene are closer than this.
DUPLICATE_DISTANCE = 0.01
SMALLEST_GROUP, LARGE_GROUP = 3, 4
# At most this share of the questions goes to groups of rejected photos, one each.
GROUPS_SHARE = 0.4
QUESTIONS_SHOWN = 48
GROUPS_SHOWN = 10
SHOWN_OF_A_GROUP = 6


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
    """The questions, most telling first. `groups` has the rejected photos that resemble each other, largest first.

    `conditions_changed` says whether the photos seem to show the known classes under another camera, light or
    background. The first questions are then about each class in turn, since those answers mend it.
    """

    def __init__(
        self,
        questions: Iterable[Question] = (),
        groups: Iterable[list[Question]] = (),
        conditions_changed: bool = False,
    ) -> None:
        super().__init__(questions)
        self.groups = list(groups)
        self.conditions_changed = conditions_changed

    def _repr_html_(self) -> str:
        from ..report.findings import Findings
        from ..report.thumbnails import picture

        def shown(questions: list[Question], most: int) -> tuple[int, list[dict[str, Any]]]:
            items = [
                picture(each.image, each.guess, f"image {each.index}, score {each.id_score:.3g}")
                for each in questions[:most]
            ]
            return len(questions), items

        sentences = [f"Photos to ask about: {len(self):,}." if self else "There is nothing to ask."]
        if self.conditions_changed:
            sentences.append("The camera, the light or the background seems to have changed since training.")
        galleries = {"The questions, with the model's guesses": shown(self, QUESTIONS_SHOWN)}
        for number, group in enumerate(self.groups[:GROUPS_SHOWN], 1):
            galleries[f"Likely new class, group {number} of {len(self.groups)}"] = shown(group, SHOWN_OF_A_GROUP)
        return Findings(sentences, galleries=galleries).for_notebook()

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
    signs: list[Signs]
    """Empty for a head that cannot tell other conditions."""

    @classmethod
    @torch.autocast("cpu", enabled=False)
    def of(cls, head: Head, rows: Iterator[Tensor], most: int) -> "Pool | None":
        columns: list[Tensor] = []
        signs: list[Signs] = []
        count = 0
        while batch := list(islice(rows, ROWS_AT_ONCE)):
            features = torch.stack(batch)
            spaces = head.embeddings(features).half(), head.similarity_space(features).half()
            decisions = head.decide(features)
            signs += signs_of(decisions, head.rule(DEFAULT))
            parts = decisions.scores, decisions.logits.argmax(-1), *spaces
            columns = columns or [part.new_empty(most, *part.shape[1:]) for part in parts]
            for column, part in zip(columns, parts, strict=True):
                column[count : count + len(batch)] = part
            count += len(batch)
        if not count:
            return None
        scores, labels, embeddings, points = (column[:count] for column in columns)
        return cls(scores, labels, embeddings, points, signs)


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
    threshold = memory.head.threshold_value(DEFAULT)
    rejected = scores < (-torch.inf if threshold is None else threshold)

    def question(row: int) -> Question:
        image, guess = images[indices[row]], UNKNOWN_LABEL if rejected[row] else class_names[int(labels[row])]
        return Question(as_given(image), indices[row], source_path(image), guess, float(scores[row]))

    if count is None:
        return Review(map(question, range(len(indices))))
    conditions_changed = conditions_differ(pool.signs)
    first = _of_each_class(pool) if conditions_changed else []
    if threshold is not None and memory.head.is_standardised(DEFAULT):
        hopeless = int((scores < threshold - FAR_UNDER).sum())
    else:
        hopeless = 0
    middle, spare = _in_doubt(scores, int(rejected.sum()), hopeless, count)
    # Where centres fall on near-duplicates, other photos fill their places.
    candidates = torch.cat([torch.tensor(first, dtype=torch.long), _central(pool, middle, count), middle, spare])
    asked = _without_duplicates(memory, pool, candidates, count)
    groups = _groups(memory, pool, _sample(rejected.nonzero().flatten()))
    if not conditions_changed:
        asked = _with_groups(asked, groups, count)
    return Review(map(question, asked), ([question(row) for row in group] for group in groups), conditions_changed)


def _with_groups(asked: list[int], groups: list[list[int]], count: int) -> list[int]:
    """With one question about each large group, which may be a new class however clearly it is rejected."""
    large = [group for group in groups if len(group) >= LARGE_GROUP][: int(GROUPS_SHARE * count)]
    of_groups = [next((row for row in asked if row in group), group[0]) for group in large]
    others = [row for row in asked if row not in of_groups][: count - len(of_groups)]
    return [row for row in dict.fromkeys([*asked, *of_groups]) if row in of_groups or row in others]


def _in_doubt(scores: Tensor, rejected: int, hopeless: int, count: int) -> tuple[Tensor, Tensor]:
    """The rows whose answers can teach most, and the others."""
    order = scores.argsort(stable=True)
    rest = len(order) - hopeless
    start = min(rejected, hopeless + round(LOWEST_SHARE * rest))
    stop = min(len(order), max(hopeless + round(LOWER_SHARE * rest), start + PHOTOS_A_QUESTION * count))
    start = max(0, min(start, stop - count))
    return _sample(order[start:stop]), _sample(torch.cat([order[stop:], order[:start].flip(0)]))


def _of_each_class(pool: Pool) -> list[int]:
    """Unfamiliar photos that are probably known, of the classes in turn."""
    by_class: dict[int, list[int]] = {}
    for row in pool.scores.argsort(descending=True, stable=True).tolist():
        signs = pool.signs[row]
        if signs.clarity >= CLEAR and signs.familiarity < LOW_FOR_MOST:
            by_class.setdefault(signs.label, []).append(row)
    # The best of a class are known for sure, and its worst are often look-alikes.
    places = np.linspace(0.1, 0.4, PHOTOS_A_CLASS)
    return [rows[math.ceil(place * (len(rows) - 1))] for place in places for rows in by_class.values()]


def _sample(rows: Tensor) -> Tensor:
    return rows[torch.linspace(0, len(rows) - 1, min(len(rows), MOST_CLUSTERED)).round().long()]


def _central(pool: Pool, rows: Tensor, count: int) -> Tensor:
    """The photo nearest each k-means centre, of large clusters first: its answer speaks for its neighbours."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    points = pool.points[rows].float().numpy()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct photos than centres
        clusters = KMeans(min(count, len(rows)), n_init=3, random_state=0).fit(points)
    sizes = np.bincount(clusters.labels_, minlength=clusters.n_clusters)
    return rows[clusters.transform(points).argmin(0)[np.argsort(-sizes, kind="stable")]]


def _without_duplicates(memory: Memory, pool: Pool, candidates: Tensor, count: int) -> list[int]:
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
