"""A class that has no photo yet: logit(x, name_k) - bar(x) - baseline - excess_k.

The bar starts at the null prompt's logit plus a margin. It rises part of the way to the best mined word, and all
the way to the best negative word.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..support import SupportSet, Texts
from .names import name_trust
from .negatives import MARGIN_LOGITS
from .term import Term

WORD_SHARE = 0.5


@dataclass(frozen=True)
class NamesAlone(Term):
    margin: float
    word_share: float
    baseline: float
    excess: Tensor | float = 0.0
    """[K]: taken off a name that would otherwise claim the shots of another class."""

    @classmethod
    def fit(cls, support: SupportSet, typical_lead: float, spread: float) -> Self:
        """Classes that do have photos tell how far a good name leads."""
        leads = (
            cls(MARGIN_LOGITS, WORD_SHARE, 0)
            .evidence(support.shots, support)
            .gather(1, support.shot_labels[:, None])[:, 0]
        )
        trust = name_trust(support)[support.shot_labels]
        term = cls(MARGIN_LOGITS, WORD_SHARE, float((trust @ leads + typical_lead) / (trust.sum() + 1)))
        if not len(support.shots):
            return term
        on_classes = support.per_class(term.evidence(support.shots, support))[support.counts > 0]
        return replace(term, excess=(on_classes.amax(0) + spread).relu())

    def evidence(self, features: Tensor, texts: Texts, present: Tensor | None = None) -> Tensor:
        def raised(bar: Tensor, words: Tensor) -> Tensor:
            return torch.cat([bar, texts.logits(features, words)], dim=1).amax(-1, keepdim=True)

        bar = texts.logits(features, texts.null_prompt[None]) + self.margin
        bar = raised(bar + self.word_share * (raised(bar, texts.mined) - bar), texts.negatives)
        return texts.logits(features, texts.names) - bar - self.baseline - self.excess
