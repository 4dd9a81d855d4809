"""The default recipe's evidence for each class, from its name and its shots. docs/detector.md has the reasons.

For an image embedding x, with w(x) the same after whitening, in cosine units:

    r_k = cos(w(x), P_k) - CONTRAST * mean over j != k of cos(w(x), P_j)       P_k: the mean of the class's w(shots)
    z_k = trust_k * (cos(x, name_k) - usual) + weight_k * (r_k - usual)

Each "usual" is that term's value on the shots, so that a typical photo of any class has z near 0.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

# A name is fully trusted once it beats a contentless prompt on its own shots by this many logits.
FULL_TRUST_LOGITS = 6.0
CONTRAST = 0.7
# The shots' weight against the name's 1 is chosen among these. Where it cannot be, n shots weigh n / (n + 9).
WEIGHTS = (0.1, 0.2, 0.35, 0.5, 0.8, 1.2)
SHOTS_AT_HALF_WEIGHT = 9
# A class with no usable name leans on its shots by this much more.
NAMELESS_WEIGHT = 0.25
# Added to the within-class variances, as a multiple of their mean.
SHRINKAGE = 5.0
MOST_FOLDS = 5
MOST_TRIALS_A_FOLD = 400


@dataclass
class Fusion:
    names: Tensor  # [K, D], each scaled by its trust
    whitening: Tensor  # [D, D]
    prototypes: Tensor  # [K, D], whitened
    contrasts: Tensor  # [K, D], so that weight_k * r_k = w(x) . contrasts_k
    offsets: Tensor  # [K]

    @classmethod
    def fit(
        cls, shots: Tensor, labels: Tensor, names: Tensor, blank: Tensor, scale: float, weight: float | None = None
    ) -> Self:
        """`names` [K, D] embeds the class names and `blank` [D] a contentless prompt. Every class has a shot."""
        terms = _Terms(shots, labels, names, blank, scale)
        weights = terms.weights(weight or choose_weight(shots, labels, names, blank, scale))
        return cls(
            names=terms.trust[:, None] * names,
            whitening=terms.whitening,
            prototypes=terms.prototypes,
            contrasts=weights[:, None] * (terms.prototypes - CONTRAST * terms.others),
            offsets=-terms.trust * terms.usual_name_fit - weights * terms.usual_contrast,
        )

    def whiten(self, embeddings: Tensor) -> Tensor:
        return normalize(embeddings @ self.whitening, dim=-1)

    def evidence(self, embeddings: Tensor) -> Tensor:
        """[N, K]"""
        return embeddings @ self.names.T + self.whiten(embeddings) @ self.contrasts.T + self.offsets


class _Terms:
    """The two terms of the evidence, before they are weighed."""

    def __init__(self, shots: Tensor, labels: Tensor, names: Tensor, blank: Tensor, scale: float) -> None:
        self.names, self.counts = names, labels.bincount(minlength=len(names))
        means = class_sums(shots, labels, len(names)) / self.counts[:, None]
        name_fit = (means * names).sum(-1)
        self.trust = name_trust(name_fit - means @ blank, scale)
        self.usual_name_fit = (self.trust * name_fit).sum() / self.trust.sum().clamp(min=1e-9)

        self.whitening = whitening_matrix(shots - means[labels])
        whitened = normalize(shots @ self.whitening, dim=-1)
        sums = class_sums(whitened, labels, len(names))
        self.prototypes = normalize(sums, dim=-1)
        self.others = (self.prototypes.sum(0) - self.prototypes) / max(1, len(names) - 1)
        to_others = (whitened * self.others[labels]).sum(-1).mean()
        # A shot is left out of its own prototype. With no second shot anywhere, guess halfway to a perfect match.
        to_own = (whitened * normalize(sums[labels] - whitened, dim=-1)).sum(-1)[self.counts[labels] > 1]
        self.usual_contrast = (to_own.mean() if len(to_own) else (1 + to_others) / 2) - CONTRAST * to_others

    def weights(self, mean_weight: float | None) -> Tensor:
        """[K]. A class with more shots gets more."""
        weights = self.counts / (self.counts + SHOTS_AT_HALF_WEIGHT)
        if mean_weight is not None:
            weights = mean_weight * weights / weights.mean()
        return weights + NAMELESS_WEIGHT * (1 - self.trust)

    def best_evidence(self, embeddings: Tensor, removed: Tensor | None = None) -> Tensor:
        """[len(WEIGHTS), N]: the largest z_k at each weight, as if each row's `removed` class were unknown."""
        present = torch.ones(len(embeddings), len(self.names), dtype=torch.bool)
        if removed is not None:
            present.scatter_(1, removed[:, None], False)
        cosines = present * (normalize(embeddings @ self.whitening, dim=-1) @ self.prototypes.T)
        others = (cosines.sum(-1, keepdim=True) - cosines) / (present.sum(-1, keepdim=True) - 1)
        contrast = cosines - CONTRAST * others - self.usual_contrast
        by_name = (self.trust * (embeddings @ self.names.T - self.usual_name_fit)).masked_fill(~present, -torch.inf)
        return torch.stack([(by_name + self.weights(weight) * contrast).amax(-1) for weight in WEIGHTS])


def choose_weight(shots: Tensor, labels: Tensor, names: Tensor, blank: Tensor, scale: float) -> float | None:
    """Leave-class-out: a shot that is left out of the fit is a known photo, and with its class removed, a look-alike.

    The weight that parts the two furthest, in units of the known photos' spread, wins. None with too few shots to tell.
    """
    if len(names) < 3 or (labels.bincount()[labels] > 1).sum() < 6:
        return None
    known, unknown = [], []
    for left_out in folds(labels):
        terms = _Terms(shots[~left_out], labels[~left_out], names, blank, scale)
        rows = left_out.nonzero().flatten()
        rows = rows[:: math.ceil(len(rows) / MOST_TRIALS_A_FOLD)]
        known.append(terms.best_evidence(shots[rows]))
        unknown.append(terms.best_evidence(shots[rows], removed=labels[rows]))
    known_scores, unknown_scores = torch.cat(known, dim=1), torch.cat(unknown, dim=1)
    separation = (known_scores.mean(1) - unknown_scores.mean(1)) / (known_scores.std(1) + 1e-6)
    return WEIGHTS[int(separation.argmax())]


def folds(labels: Tensor) -> Iterator[Tensor]:
    """Masks of shots to leave out, which never empty a class. A class's only shot is in none of them."""
    order = labels.argsort(stable=True)
    place_in_class = torch.empty_like(labels)
    place_in_class[order] = torch.arange(len(labels)) - torch.searchsorted(labels[order], labels[order])
    for fold in range(MOST_FOLDS):
        left_out = (place_in_class % MOST_FOLDS == fold) & (labels.bincount()[labels] > 1)
        if left_out.any():
            yield left_out


def class_sums(rows: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    return rows.new_zeros(num_classes, rows.shape[1]).index_add_(0, labels, rows)


def name_trust(lead_over_blank: Tensor, scale: float) -> Tensor:
    return (scale * lead_over_blank / FULL_TRUST_LOGITS).clamp(0, 1)


def whitening_matrix(residuals: Tensor) -> Tensor:
    """Shrinks the directions in which photos of one class differ, such as pose, light and background."""
    variances, directions = torch.linalg.eigh(residuals.double().T @ residuals.double() / len(residuals))
    floor = SHRINKAGE * variances.mean() + 1e-9
    return (directions * (floor / (variances.clamp(min=0) + floor)).sqrt() @ directions.T).float()
