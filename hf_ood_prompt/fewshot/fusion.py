"""Named terms with their weights. For each class k:

score_k = sum over terms t of weight_tk * evidence_tk(x)        The default score is the largest score_k.
logit_k = the same with the label's own weights                 The label is the class of the largest logit_k.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..errors import InputError
from .support import SupportSet, Texts
from .terms.names import Names
from .terms.names_alone import NamesAlone
from .terms.negatives import Negatives
from .terms.ood_prompts import OodPrompts
from .terms.outliers import Outliers
from .terms.prompt_odds import PromptOdds
from .terms.prompts import Prompts
from .terms.prototypes import Prototypes
from .terms.regions import RegionPrototypes
from .terms.term import Term
from .terms.words import Words

# Saved models name their terms by these keys.
KINDS: dict[str, type[Term]] = {
    "names": Names,
    "names_alone": NamesAlone,
    "prototypes": Prototypes,
    "region_prototypes": RegionPrototypes,
    "prompts": Prompts,
    "ood_prompts": OodPrompts,
    "prompt_odds": PromptOdds,
    "words": Words,
    "negatives": Negatives,
    "outliers": Outliers,
}
WEIGHTS = ("weight", "label_weight", "share")


@dataclass(frozen=True)
class Weighted:
    term: Term
    weight: Tensor  # [K]
    label_weight: Tensor  # [K]
    share: float = 0.0
    """How far the score relies on it, in the same unit for all terms. It is for people, and enters no decision."""

    @classmethod
    def in_score(cls, term: Term, weight: Tensor, share: float = 0.0) -> Self:
        return cls(term, weight, torch.zeros_like(weight), share)

    def part(self, factor: float, term: Term) -> Self:
        return type(self)(term, factor * self.weight, factor * self.label_weight, factor * self.share)


@dataclass(frozen=True)
class Fusion:
    terms: dict[str, Weighted]

    def decide(self, features: Tensor, texts: Texts) -> tuple[Tensor, dict[str, Tensor]]:
        """The logits [N, K], and the contribution [N, K] of each term that has a say in the score."""
        logits = []
        contributions = {}
        for name, each in self._in_use(texts).items():
            evidence = each.term.evidence(features, texts)
            if _any(each.label_weight):
                logits.append(each.label_weight * evidence)
            if _any(each.weight):
                contributions[name] = each.weight * evidence
        return total(logits, features, texts), contributions

    def _in_use(self, texts: Texts) -> dict[str, Weighted]:
        return {
            name: each
            for name, each in self.terms.items()
            if each.term.applies(texts) and (_any(each.weight) or _any(each.label_weight))
        }

    def trial(self, features: Tensor, texts: Texts, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[N, K] each: the logits, the scores, and the scores if each row had only the classes `present`."""
        logits, scores, partial = [], [], []
        for each in self._in_use(texts).values():
            of_all, of_present = each.term.evidence_twice(features, texts, present)
            logits.append(each.label_weight * of_all)
            scores.append(each.weight * of_all)
            partial.append(each.weight * of_present)
        return (
            total(logits, features, texts),
            total(scores, features, texts).double(),
            total(partial, features, texts).double().masked_fill(~present, -torch.inf),
        )

    def refit(self, support: SupportSet) -> Self:
        """With the same weights, so that scores stay on one scale."""
        return replace(
            self,
            terms={
                name: replace(each, term=each.term.refit(support)) if each.term.applies(support) else each
                for name, each in self.terms.items()
            },
        )

    def saved(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Every weight and constant: the tensors, and the rest as JSON."""
        kinds = {kind: name for name, kind in KINDS.items()}
        tensors: dict[str, Tensor] = {}
        record = {}
        for name, each in self.terms.items():
            values = vars(each.term) | {key: getattr(each, key) for key in WEIGHTS}
            tensors |= {f"terms.{name}.{key}": value for key, value in values.items() if isinstance(value, Tensor)}
            numbers = {key: value for key, value in values.items() if not isinstance(value, Tensor)}
            record[name] = {"kind": kinds[type(each.term)], **numbers}
        return tensors, record

    @classmethod
    def from_saved(cls, tensors: dict[str, Tensor], record: dict[str, Any]) -> Self:
        terms = {}
        for name, numbers in record.items():
            prefix = f"terms.{name}."
            values = numbers | {
                key.removeprefix(prefix): each for key, each in tensors.items() if key.startswith(prefix)
            }
            kind, *weights = (values.pop(key) for key in ("kind", *WEIGHTS))
            if kind not in KINDS:
                raise InputError(f"This model has a term of the kind {kind!r}. Upgrade hf_ood_prompt to open it.")
            terms[name] = Weighted(KINDS[kind](**values), *weights)
        return cls(terms)


def _any(weights: Tensor) -> bool:
    return any(weights.tolist())


def total(parts: Iterable[Tensor], features: Tensor, texts: Texts) -> Tensor:
    """[N, K], also of no parts."""
    return sum(parts, features.new_zeros(features.shape[0], len(texts.names)))
