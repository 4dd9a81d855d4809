"""The default recipe's evidence for each class, from its name and its shots. docs/detector.md has the reasons.

For an image embedding x, with w(x) the same after whitening, in cosine units:

    r_k = cos(w(x), P_k) - CONTRAST * mean over j != k of cos(w(x), P_j)       P_k: the mean of the class's w(shots)
    z_k = trust_k * (cos(x, name_k) - usual) + weight_k * (r_k - usual)

Each "usual" is that term's value on the shots, so that a typical photo of any class has z near 0.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

# A name is fully trusted once it beats a contentless prompt on its own shots by this many logits.
FULL_TRUST_LOGITS = 6.0
CONTRAST = 0.7
# n shots weigh n / (n + this) against the name's 1; a class with no usable name leans on its shots by this much more.
SHOTS_AT_HALF_WEIGHT = 4
NAMELESS_WEIGHT = 0.25
# Added to the within-class variances, as a multiple of their mean.
SHRINKAGE = 5.0


@dataclass
class Fusion:
    names: Tensor  # [K, D], each scaled by its trust
    whitening: Tensor  # [D, D]
    prototypes: Tensor  # [K, D], whitened
    contrasts: Tensor  # [K, D], so that weight_k * r_k = w(x) . contrasts_k
    offsets: Tensor  # [K]

    @classmethod
    def fit(cls, shots: Tensor, labels: Tensor, names: Tensor, blank: Tensor, scale: float) -> Self:
        """`names` [K, D] embeds the class names and `blank` [D] a contentless prompt. Every class has a shot."""
        counts = labels.bincount(minlength=len(names))
        means = class_sums(shots, labels, len(names)) / counts[:, None]
        name_fit = (means * names).sum(-1)
        trust = name_trust(name_fit - means @ blank, scale)
        usual_name_fit = (trust * name_fit).sum() / trust.sum().clamp(min=1e-9)

        whitening = whitening_matrix(shots - means[labels])
        whitened = normalize(shots @ whitening, dim=-1)
        sums = class_sums(whitened, labels, len(names))
        prototypes = normalize(sums, dim=-1)
        others = (prototypes.sum(0) - prototypes) / max(1, len(names) - 1)
        to_others = (whitened * others[labels]).sum(-1).mean()
        # A shot is left out of its own prototype. With no second shot anywhere, guess halfway to a perfect match.
        to_own = (whitened * normalize(sums[labels] - whitened, dim=-1)).sum(-1)[counts[labels] > 1]
        usual_contrast = (to_own.mean() if len(to_own) else (1 + to_others) / 2) - CONTRAST * to_others

        weight = counts / (counts + SHOTS_AT_HALF_WEIGHT) + NAMELESS_WEIGHT * (1 - trust)
        return cls(
            names=trust[:, None] * names,
            whitening=whitening,
            prototypes=prototypes,
            contrasts=weight[:, None] * (prototypes - CONTRAST * others),
            offsets=-trust * usual_name_fit - weight * usual_contrast,
        )

    def whiten(self, embeddings: Tensor) -> Tensor:
        return normalize(embeddings @ self.whitening, dim=-1)

    def evidence(self, embeddings: Tensor) -> Tensor:
        """[N, K]"""
        return embeddings @ self.names.T + self.whiten(embeddings) @ self.contrasts.T + self.offsets


def class_sums(rows: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    return rows.new_zeros(num_classes, rows.shape[1]).index_add_(0, labels, rows)


def name_trust(lead_over_blank: Tensor, scale: float) -> Tensor:
    return (scale * lead_over_blank / FULL_TRUST_LOGITS).clamp(0, 1)


def whitening_matrix(residuals: Tensor) -> Tensor:
    """Shrinks the directions in which photos of one class differ, such as pose, light and background."""
    variances, directions = torch.linalg.eigh(residuals.double().T @ residuals.double() / len(residuals))
    floor = SHRINKAGE * variances.mean() + 1e-9
    return (directions * (floor / (variances.clamp(min=0) + floor)).sqrt() @ directions.T).float()
