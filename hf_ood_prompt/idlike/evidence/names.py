"""The class's name: logit(x, name_k) - usual_k."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from .term import Material, Term

# A name is fully trusted once it beats a contentless prompt on its own shots by this many logits.
FULL_TRUST_LOGITS = 6.0


@dataclass
class Names(Term):
    usual: Tensor  # [K]

    @classmethod
    def fit(cls, material: Material) -> Self:
        return cls(usual_level(material, material.own_logits(material.names)))

    def refit(self, material: Material) -> Self:
        return self.fit(material)

    def evidence(self, features: Tensor, material: Material, present: Tensor | None = None) -> Tensor:
        return material.logits(features, material.names) - self.usual


def name_trust(material: Material) -> Tensor:
    """[K], from 0 for a code such as "sku-0417" to 1 for a name that describes its shots."""
    lead = material.own_logits(material.names - material.blank)
    return (lead / FULL_TRUST_LOGITS).clamp(0, 1)


def usual_level(material: Material, of_shots: Tensor) -> Tensor:
    """[K], from a logit's mean [K] on each class's shots.

    Classes with trusted names share one level, which few shots tell better. Any other is measured against its own.
    """
    trust = name_trust(material)
    return of_shots.lerp((trust * of_shots).sum() / trust.sum().clamp(min=1e-9), trust)
