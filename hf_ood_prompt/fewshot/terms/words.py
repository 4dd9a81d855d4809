"""The mined look-alike words: baseline_k - logit(x, the word that fits x best).

`baseline` is taken on the shots, so more words do not lower the scores of known photos.
"""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from ..support import SupportSet, Texts
from .names import baseline_level
from .term import Term


@dataclass(frozen=True)
class Words(Term):
    baseline: Tensor  # [K]

    @classmethod
    def fit(cls, support: SupportSet) -> Self:
        return cls(baseline_level(support, support.best_on_shots(support.mined)))

    def refit(self, support: SupportSet) -> Self:
        return self.fit(support)

    def applies(self, texts: Texts) -> bool:
        return len(texts.mined) > 0

    def evidence(self, features: Tensor, texts: Texts, present: Tensor | None = None) -> Tensor:
        return self.baseline - texts.logits(features, texts.mined).amax(-1, keepdim=True)
