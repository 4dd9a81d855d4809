"""The mined look-alike words: usual_k - logit(x, the word that fits x best).

`usual` is taken on the shots, so more words do not lower the scores of known photos.
"""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from .names import usual_level
from .term import Material, Term


@dataclass
class Words(Term):
    usual: Tensor  # [K]

    @classmethod
    def fit(cls, material: Material) -> Self:
        return cls(usual_level(material, material.best_on_shots(material.mined)))

    def refit(self, material: Material) -> Self:
        return self.fit(material)

    def applies(self, material: Material) -> bool:
        return len(material.mined) > 0

    def evidence(self, features: Tensor, material: Material, present: Tensor | None = None) -> Tensor:
        return self.usual - material.logits(features, material.mined).amax(-1, keepdim=True)
