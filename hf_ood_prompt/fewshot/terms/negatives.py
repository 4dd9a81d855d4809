"""The user's negative words: -max(0, logit(x, the word that fits x best) - bar_k).

It never raises a score, so other unknowns stay rejected.
"""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from ..support import SupportSet, Texts
from .names import baseline_level
from .term import Term

# A word says something about an image once it beats the null prompt by this many logits.
MARGIN_LOGITS = 3.0


@dataclass(frozen=True)
class Negatives(Term):
    bar: Tensor  # [K]

    @classmethod
    def fit(cls, support: SupportSet) -> Self:
        """A long list has some word for every photo, so the bar rises to what the list says of the shots."""
        null = support.logits(support.shots, support.null_prompt[None])
        floor = float(null.sum()) / max(1, len(null)) + MARGIN_LOGITS
        return cls(baseline_level(support, support.best_on_shots(support.negatives)).clamp(min=floor))

    def refit(self, support: SupportSet) -> Self:
        return self.fit(support)

    def applies(self, texts: Texts) -> bool:
        return len(texts.negatives) > 0

    def evidence(self, features: Tensor, texts: Texts, present: Tensor | None = None) -> Tensor:
        return -(texts.logits(features, texts.negatives).amax(-1, keepdim=True) - self.bar).relu()
