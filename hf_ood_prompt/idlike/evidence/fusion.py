"""Named terms with their weights. For each class k:

score_k = sum over terms t of weight_tk * evidence_tk(x)        The default score is the largest score_k.
logit_k = the same with the label's own weights                 The label is the class of the largest logit_k.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import InputError
from .names import Names
from .names_alone import NamesAlone
from .negatives import Negatives
from .ood_prompts import OodPrompts
from .outliers import Outliers
from .prompt_odds import PromptOdds
from .prompts import Prompts
from .prototypes import Prototypes
from .term import Material, Term
from .words import Words

# Saved models name their terms by these keys.
KINDS: dict[str, type[Term]] = {
    "names": Names,
    "names_alone": NamesAlone,
    "prototypes": Prototypes,
    "prompts": Prompts,
    "ood_prompts": OodPrompts,
    "prompt_odds": PromptOdds,
    "words": Words,
    "negatives": Negatives,
    "outliers": Outliers,
}
WEIGHTS = ("weight", "label_weight", "share")


@dataclass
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


@dataclass
class Fusion:
    terms: dict[str, Weighted]

    def contributions(self, features: Tensor, material: Material, present: Tensor | None = None) -> dict[str, Tensor]:
        """[N, K] of each term that has a say in the score."""
        return {
            name: each.weight * each.term.evidence(features, material, present)
            for name, each in self.terms.items()
            if each.term.applies(material) and _any(each.weight)
        }

    def class_scores(self, features: Tensor, material: Material, present: Tensor | None = None) -> Tensor:
        """[N, K], in float64."""
        scores = _total(list(self.contributions(features, material, present).values()), features, material).double()
        return scores if present is None else scores.masked_fill(~present, -torch.inf)

    def class_logits(self, features: Tensor, material: Material) -> Tensor:
        """[N, K]"""
        deciding = [each for each in self.terms.values() if each.term.applies(material) and _any(each.label_weight)]
        return _total(
            [each.label_weight * each.term.evidence(features, material) for each in deciding], features, material
        )

    def refit(self, material: Material, only: Collection[str] | None = None) -> Self:
        """With the same weights, so that scores stay on one scale."""
        names = self.terms.keys() & (self.terms if only is None else only)
        refitted = {name: replace(self.terms[name], term=self.terms[name].term.refit(material)) for name in names}
        return replace(self, terms=self.terms | refitted)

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


def _total(parts: list[Tensor], features: Tensor, material: Material) -> Tensor:
    return sum(parts, features.new_zeros(features.shape[0], len(material.names)))
