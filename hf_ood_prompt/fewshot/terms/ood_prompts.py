"""The learned OOD prompts: baseline_k - log of the sum over c of exp(logit(x, ood prompt_c))."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from ..support import SupportSet, Texts
from .names import baseline_level
from .term import Term


@dataclass(frozen=True)
class OodPrompts(Term):
    baseline: Tensor  # [K]

    @classmethod
    def fit(cls, support: SupportSet) -> Self:
        return cls(baseline_level(support, support.per_class(_energy(support.shots, support))))

    def refit(self, support: SupportSet) -> Self:
        return self.fit(support)

    def evidence(self, features: Tensor, texts: Texts, present: Tensor | None = None) -> Tensor:
        return self.baseline - _energy(features, texts)[:, None]


def _energy(features: Tensor, texts: Texts) -> Tensor:
    return texts.logits(features, texts.prompts[len(texts.names) :]).logsumexp(-1)
