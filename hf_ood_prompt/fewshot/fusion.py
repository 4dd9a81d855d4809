"""Named terms with their weights. For each class k:

score_k = sum over terms t of weight_tk * evidence_tk(x)        The default score is the largest score_k.
logit_k = the same with the label's own weights                 The label is the class of the largest logit_k.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..errors import InputError
from .support import SupportSet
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
VERSION_2_FIELDS = {"usual": "baseline", "alike": "within_class_cosine"}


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

    def contributions(self, features: Tensor, support: SupportSet) -> dict[str, Tensor]:
        """[N, K] of each term that has a say in the score."""
        return {
            name: each.weight * each.term.evidence(features, support)
            for name, each in self.terms.items()
            if each.term.applies(support) and _any(each.weight)
        }

    def class_scores(self, features: Tensor, support: SupportSet) -> Tensor:
        """[N, K], in float64."""
        return _total(list(self.contributions(features, support).values()), features, support).double()

    def class_logits(self, features: Tensor, support: SupportSet) -> Tensor:
        """[N, K]"""
        deciding = [each for each in self.terms.values() if each.term.applies(support) and _any(each.label_weight)]
        return _total(
            [each.label_weight * each.term.evidence(features, support) for each in deciding], features, support
        )

    def trial(self, features: Tensor, support: SupportSet, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`class_logits`, `class_scores`, and the scores if each row had only the classes `present`, in one pass."""
        logits, scores, partial = [], [], []
        for each in self.terms.values():
            if each.term.applies(support) and (_any(each.weight) or _any(each.label_weight)):
                of_all, of_present = each.term.evidence_twice(features, support, present)
                logits.append(each.label_weight * of_all)
                scores.append(each.weight * of_all)
                partial.append(each.weight * of_present)
        return (
            _total(logits, features, support),
            _total(scores, features, support).double(),
            _total(partial, features, support).double().masked_fill(~present, -torch.inf),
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
            values = {VERSION_2_FIELDS.get(key, key): value for key, value in values.items()}
            kind, *weights = (values.pop(key) for key in ("kind", *WEIGHTS))
            if kind not in KINDS:
                raise InputError(f"This model has a term of the kind {kind!r}. Upgrade hf_ood_prompt to open it.")
            terms[name] = Weighted(KINDS[kind](**values), *weights)
        return cls(terms)


def _any(weights: Tensor) -> bool:
    return any(weights.tolist())


def _total(parts: list[Tensor], features: Tensor, support: SupportSet) -> Tensor:
    return sum(parts, features.new_zeros(features.shape[0], len(support.names)))
