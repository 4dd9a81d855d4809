"""How much each term can tell on this task, by cross-validation on the support set.

A shot that is left out of a term's fit is a known photo. With its class removed as well, it is a look-alike.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .support import SupportSet
from .terms.term import Term

MOST_FOLDS, LEAST_OF_A_CLASS = 5, 5
MOST_SCORED_A_FOLD = 400
# A term's prior counts as this many scores towards its spread, and as this many classes towards its d-prime.
PRIOR_SCORES, PRIOR_CLASSES = 4, 0.5


class Fold(NamedTuple):
    rest: SupportSet
    left_out: Tensor
    """Rows of the whole support set's shots."""


def folds_of(support: SupportSet, enough: float = math.inf) -> Iterator[Fold]:
    """Until `enough` shots have been left out."""
    numbers = _places_in_class(support.shot_labels) % MOST_FOLDS
    return _folds(support, numbers, enough, torch.zeros_like(numbers, dtype=torch.bool))


def steady_folds(support: SupportSet, digests: Sequence[str], enough: int) -> Iterator[Fold]:
    """As `folds_of`, but with several shots of each class, and nearly the same ones before and after a change."""
    labels, counts = support.shot_labels, support.counts[support.shot_labels]
    order = torch.tensor(sorted(range(len(labels)), key=digests.__getitem__))
    places = _places_in_class(labels[order])[order.argsort()]
    return _folds(support, places * counts.clamp(max=MOST_FOLDS) // counts, enough, places < LEAST_OF_A_CLASS)


def _places_in_class(labels: Tensor) -> Tensor:
    order = labels.argsort(stable=True)
    return (torch.arange(len(labels)) - torch.searchsorted(labels[order], labels[order]))[order.argsort()]


def _folds(support: SupportSet, numbers: Tensor, enough: float, required: Tensor) -> Iterator[Fold]:
    """`numbers` are each shot's fold. No class is emptied, so an only shot is never left out."""
    labels = support.shot_labels
    for number in range(MOST_FOLDS):
        out = (numbers == number) & (support.counts[labels] > 1)
        if out.any() and (enough > 0 or (out & required).any()):
            yield Fold(replace(support, shots=support.shots[~out], shot_labels=labels[~out]), out.nonzero().flatten())
            enough -= int(out.sum())


def all_but_own(labels: Tensor, classes: int) -> Tensor:
    """[N, K]: each row's classes, if its own were unknown."""
    return labels[:, None] != torch.arange(classes)


@dataclass(frozen=True)
class OutOfFold:
    """A term's evidence for shots that it was fitted without."""

    labels: Tensor  # [m]
    with_own: Tensor  # [m, K]
    without_own: Tensor  # [m, K], with each row's class removed

    @classmethod
    def of(cls, support: SupportSet, fit: Callable[[SupportSet], Term], folds: list[Fold]) -> Self:
        labels, classes = [support.shot_labels[:0]], len(support.names)
        with_own, without_own = [torch.zeros(0, classes)], [torch.zeros(0, classes)]
        for rest, rows in folds:
            rows = rows[:: max(1, math.ceil(len(rows) / MOST_SCORED_A_FOLD))]
            term, shots = fit(rest), support.shots[rows]
            labels.append(support.shot_labels[rows])
            known, unknown = term.evidence_twice(shots, rest, all_but_own(labels[-1], classes))
            with_own.append(known)
            without_own.append(unknown)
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
class Separation:
    """How far a term parts two kinds of photo: `d_prime` is the gap between their means, in units of `spread`."""

    d_prime: float
    spread: float

    @property
    def share(self) -> float:
        """Squared, so that a weak term adds little noise. One that points the wrong way gets nothing."""
        return max(0.0, self.d_prime) ** 2


def score_separation(scores: OutOfFold, candidates: Tensor, prior: Separation) -> Separation:
    """Known photos against look-alikes."""
    known, classes = scores.known, int(candidates.sum())
    # With one class removed, a term needs two more to contrast.
    if classes < 3 or len(known) < 2:
        return Separation(prior.d_prime, _spread([known], prior.spread))
    unknown = scores.best_other(scores.without_own, candidates)
    spread = _spread([known, unknown], prior.spread)
    return Separation(_shrunk(prior, float(known.mean() - unknown.mean()) / spread, classes - 2), spread)


def label_separation(scores: OutOfFold, candidates: Tensor, prior: Separation) -> Separation:
    """The right class against the best wrong one."""
    if candidates.sum() < 2 or len(scores.labels) < 2:
        return prior
    margins = scores.known - scores.best_other(scores.with_own, candidates)
    spread = _spread([margins], prior.spread)
    return Separation(_shrunk(prior, float(margins.mean()) / spread, int(candidates.sum()) - 1), spread)


def _spread(samples: list[Tensor], prior: float) -> float:
    squares = sum(float((sample - sample.mean()).square().sum()) for sample in samples)
    freedom = sum(max(0, len(sample) - 1) for sample in samples)
    return math.sqrt((squares + PRIOR_SCORES * prior**2) / (freedom + PRIOR_SCORES))


def _shrunk(prior: Separation, measured: float, classes: int) -> float:
    """A few classes say little about the next one, however many shots they have."""
    return (classes * measured + PRIOR_CLASSES * prior.d_prime) / (classes + PRIOR_CLASSES)
