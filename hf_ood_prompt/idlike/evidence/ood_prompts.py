"""The learned OOD prompts: usual_k - log of the sum over c of exp(logit(x, ood prompt_c))."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from .names import usual_level
from .term import Material, Term


@dataclass
class OodPrompts(Term):
    usual: Tensor  # [K]

    @classmethod
    def fit(cls, material: Material) -> Self:
        return cls(usual_level(material, material.per_class(_energy(material.shots, material))))

    def refit(self, material: Material) -> Self:
        return self.fit(material)

    def evidence(self, features: Tensor, material: Material, present: Tensor | None = None) -> Tensor:
        return self.usual - _energy(features, material)[:, None]


def _energy(features: Tensor, material: Material) -> Tensor:
    return material.logits(features, material.prompts[len(material.names) :]).logsumexp(-1)
