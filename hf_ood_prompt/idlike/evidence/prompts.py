"""The class's learned prompt: logit(x, prompt_k) - usual_k."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from .names import usual_level
from .term import Material, Term


@dataclass
class Prompts(Term):
    usual: Tensor  # [K]

    @classmethod
    def fit(cls, material: Material) -> Self:
        return cls(usual_level(material, material.own_logits(material.prompts[: len(material.names)])))

    def refit(self, material: Material) -> Self:
        return self.fit(material)

    def evidence(self, features: Tensor, material: Material, present: Tensor | None = None) -> Tensor:
        return material.logits(features, material.prompts[: len(material.names)]) - self.usual
