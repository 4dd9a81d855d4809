"""The class's name: logit(x, name_k) - baseline_k."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from ..support import SupportSet, Texts
from .term import Term

# A name is fully trusted once it beats the null prompt on its own shots by this many logits.
FULL_TRUST_LOGITS = 6.0


@dataclass(frozen=True)
class Names(Term):
    baseline: Tensor  # [K]

    @classmethod
    def fit(cls, support: SupportSet) -> Self:
        return cls(baseline_level(support, support.own_logits(support.names)))

    def refit(self, support: SupportSet) -> Self:
        return self.fit(support)

    def evidence(self, features: Tensor, texts: Texts, present: Tensor | None = None) -> Tensor:
        return texts.logits(features, texts.names) - self.baseline


def name_trust(support: SupportSet) -> Tensor:
    """[K], from 0 for a code such as "sku-0417" to 1 for a name that describes its shots."""
    lead = support.own_logits(support.names - support.null_prompt)
    return (lead / FULL_TRUST_LOGITS).clamp(0, 1)


def baseline_level(support: SupportSet, of_shots: Tensor) -> Tensor:
    """[K], from a logit's mean [K] on each class's shots.

    Classes with trusted names share one level, which few shots tell better. Any other is measured against its own.
    """
    trust = name_trust(support)
    return of_shots.lerp((trust * of_shots).sum() / trust.sum().clamp(min=1e-9), trust)
