"""A class that has no photo yet: logit(x, name_k) - bar(x) - usual - excess_k.

The bar starts at a contentless prompt's logit plus a margin. It rises part of the way to the best mined word, and all
the way to the best negative word.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .names import name_trust
from .negatives import MARGIN_LOGITS
from .term import Material, Term

WORD_SHARE = 0.5


@dataclass
class NamesAlone(Term):
    margin: float
    word_share: float
    usual: float
    excess: Tensor | float = 0.0
    """[K]: taken off a name that would otherwise claim the shots of another class."""

    @classmethod
    def fit(cls, material: Material, typical_lead: float, spread: float) -> Self:
        """Classes that do have photos tell how far a good name leads."""
        leads = (
            cls(MARGIN_LOGITS, WORD_SHARE, 0)
            .evidence(material.shots, material)
            .gather(1, material.shot_labels[:, None])[:, 0]
        )
        trust = name_trust(material)[material.shot_labels]
        term = cls(MARGIN_LOGITS, WORD_SHARE, float((trust @ leads + typical_lead) / (trust.sum() + 1)))
        if len(material.shots):
            on_classes = material.per_class(term.evidence(material.shots, material))[material.counts > 0]
            term.excess = (on_classes.amax(0) + spread).relu()
        return term

    def evidence(self, features: Tensor, material: Material, present: Tensor | None = None) -> Tensor:
        def raised(bar: Tensor, words: Tensor) -> Tensor:
            return torch.cat([bar, material.logits(features, words)], dim=1).amax(-1, keepdim=True)

        bar = material.logits(features, material.blank[None]) + self.margin
        bar = raised(bar + self.word_share * (raised(bar, material.mined) - bar), material.negatives)
        return material.logits(features, material.names) - bar - self.usual - self.excess
