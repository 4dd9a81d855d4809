"""How much each term can tell on this task, by leave-class-out.

A shot that is left out of a term's fit is a known photo. With its class removed as well, it is a look-alike.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import torch
from torch import Tensor

from .term import Material, Term, all_but_own

M = TypeVar("M", bound=Material)
MOST_FOLDS = 5
MOST_TRIALS_A_FOLD = 400
# What is typical of a term counts as this many trials of its spread, and as this many classes for its separation.
TYPICAL_TRIALS, TYPICAL_CLASSES = 4, 0.5


@dataclass
class Trials:
    """A term's evidence for shots that it was fitted without."""

    labels: Tensor  # [m]
    with_own: Tensor  # [m, K]
    without_own: Tensor  # [m, K], with each row's class removed

    @classmethod
    def run(cls, material: Material, fit: Callable[[Material], Term], splits: list[tuple[Material, Tensor]]) -> Self:
        """`splits` pairs what to fit on with the rows of the shots to try."""
        labels, classes = [material.shot_labels[:0]], len(material.names)
        with_own, without_own = [torch.zeros(0, classes)], [torch.zeros(0, classes)]
        for rest, rows in splits:
            rows = rows[:: max(1, math.ceil(len(rows) / MOST_TRIALS_A_FOLD))]
            term, shots = fit(rest), material.shots[rows]
            labels.append(material.shot_labels[rows])
            with_own.append(term.evidence(shots, rest))
            without_own.append(term.evidence(shots, rest, all_but_own(labels[-1], classes)))
        return cls(torch.cat(labels), torch.cat(with_own), torch.cat(without_own))

    def among(self, classes: Tensor) -> Self:
        """Only the shots of some classes [K]."""
        rows = classes[self.labels]
        return replace(self, labels=self.labels[rows], with_own=self.with_own[rows], without_own=self.without_own[rows])

    def best_other(self, evidence: Tensor, candidates: Tensor) -> Tensor:
        """[m]: among the classes [K] that the term can speak for."""
        return evidence.masked_fill(~(candidates & all_but_own(self.labels, len(candidates))), -torch.inf).amax(-1)

    @property
    def known(self) -> Tensor:
        """[m]"""
        return self.with_own.gather(1, self.labels[:, None])[:, 0]


@dataclass(frozen=True)
class Merit:
    """How far a term parts two kinds of photo, in units of `spread`."""

    separation: float
    spread: float

    @property
    def share(self) -> float:
        """Squared, so that a weak term adds little noise. One that points the wrong way gets nothing."""
        return max(0.0, self.separation) ** 2


def score_merit(trials: Trials, candidates: Tensor, typical: Merit) -> Merit:
    """Known photos against look-alikes."""
    known, classes = trials.known, int(candidates.sum())
    # With one class removed, a term needs two more to contrast.
    if classes < 3 or len(known) < 2:
        return Merit(typical.separation, _spread([known], typical.spread))
    unknown = trials.best_other(trials.without_own, candidates)
    spread = _spread([known, unknown], typical.spread)
    return Merit(_towards(typical, float(known.mean() - unknown.mean()) / spread, classes - 2), spread)


def label_merit(trials: Trials, candidates: Tensor, typical: Merit) -> Merit:
    """The right class against the best wrong one."""
    if candidates.sum() < 2 or len(trials.labels) < 2:
        return typical
    margins = trials.known - trials.best_other(trials.with_own, candidates)
    spread = _spread([margins], typical.spread)
    return Merit(_towards(typical, float(margins.mean()) / spread, int(candidates.sum()) - 1), spread)


def _spread(samples: list[Tensor], typical: float) -> float:
    squares = sum(float((sample - sample.mean()).square().sum()) for sample in samples)
    freedom = sum(max(0, len(sample) - 1) for sample in samples)
    return math.sqrt((squares + TYPICAL_TRIALS * typical**2) / (freedom + TYPICAL_TRIALS))


def _towards(typical: Merit, measured: float, classes: int) -> float:
    """A few classes say little about the next one, however many shots they have."""
    return (classes * measured + TYPICAL_CLASSES * typical.separation) / (classes + TYPICAL_CLASSES)


def folds(material: M) -> Iterator[tuple[M, Tensor]]:
    """The material without some shots, and their rows. No class is emptied, so an only shot is never left out."""
    labels = material.shot_labels
    order = labels.argsort(stable=True)
    place_in_class = torch.empty_like(labels)
    place_in_class[order] = torch.arange(len(labels)) - torch.searchsorted(labels[order], labels[order])
    for fold in range(MOST_FOLDS):
        out = (place_in_class % MOST_FOLDS == fold) & (material.counts[labels] > 1)
        if out.any():
            yield replace(material, shots=material.shots[~out], shot_labels=labels[~out]), out.nonzero().flatten()
