"""The class's learned prompt: logit(x, prompt_k) - baseline_k."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from ..support import SupportSet, Texts
from .names import baseline_level
from .term import Term


@dataclass(frozen=True)
class Prompts(Term):
    baseline: Tensor  # [K]

    @classmethod
    def fit(cls, support: SupportSet) -> Self:
        return cls(baseline_level(support, support.own_logits(support.prompts[: len(support.names)])))

    def refit(self, support: SupportSet) -> Self:
        return self.fit(support)

    def evidence(self, features: Tensor, texts: Texts, present: Tensor | None = None) -> Tensor:
        return texts.logits(features, texts.prompts[: len(texts.names)]) - self.baseline
