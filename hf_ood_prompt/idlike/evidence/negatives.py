"""The user's negative words: -max(0, logit(x, the word that fits x best) - bar_k).

It never raises a score, so other unknowns stay rejected.
"""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from .names import usual_level
from .term import Material, Term

# A word says something about an image once it beats a contentless prompt by this many logits.
MARGIN_LOGITS = 3.0


@dataclass
class Negatives(Term):
    bar: Tensor  # [K]

    @classmethod
    def fit(cls, material: Material) -> Self:
        """A long list has some word for every photo, so the bar rises to what the list says of the shots."""
        blank = material.logits(material.shots, material.blank[None])
        floor = float(blank.sum()) / max(1, len(blank)) + MARGIN_LOGITS
        return cls(usual_level(material, material.best_on_shots(material.negatives)).clamp(min=floor))

    def refit(self, material: Material) -> Self:
        return self.fit(material)

    def applies(self, material: Material) -> bool:
        return len(material.negatives) > 0

    def evidence(self, features: Tensor, material: Material, present: Tensor | None = None) -> Tensor:
        return -(material.logits(features, material.negatives).amax(-1, keepdim=True) - self.bar).relu()
