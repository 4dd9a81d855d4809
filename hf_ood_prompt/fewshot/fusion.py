"""Named terms with their weights. For each class k:

score_k = sum over terms t of weight_tk * evidence_tk(x)        The default score is the largest score_k.
logit_k = the same with the label's own weights                 The label is the class of the largest logit_k.

A photo of a known kind under other conditions then gets some of its score back: see conditions.py.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..detection.explanation import OTHER_CONDITIONS
from ..detection.head import Decisions
from ..errors import InputError
from .conditions import Conditions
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
# A photo that fits its class worse than this, familiarity aside, is no sign of other conditions.
LEAST_CLASS_FIT = -3.0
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
    conditions: Conditions | None = None

    def decide(self, features: Tensor, texts: Texts) -> Decisions:
        """The score's terms are those of the class that scores best."""
        evidence = {name: each.term.evidence(features, texts) for name, each in self._in_use(texts).items()}
        return self._combined(features, texts, evidence)

    def trial(self, features: Tensor, texts: Texts, present: Tensor) -> tuple[Decisions, Tensor]:
        """The decisions, and the scores [N] if each row had only the classes `present` [N, K]."""
        both = {name: each.term.evidence_twice(features, texts, present) for name, each in self._in_use(texts).items()}
        of_all = {name: pair[0] for name, pair in both.items()}
        of_present = {name: pair[1] for name, pair in both.items()}
        return self._combined(features, texts, of_all), self._combined(features, texts, of_present, present).scores

    def _combined(
        self, features: Tensor, texts: Texts, evidence: dict[str, Tensor], present: Tensor | None = None
    ) -> Decisions:
        weights = {name: self.terms[name].weight for name in evidence if _any(self.terms[name].weight)}
        label_weights = {
            name: self.terms[name].label_weight for name in evidence if _any(self.terms[name].label_weight)
        }
        contributions = {name: weight * evidence[name] for name, weight in weights.items()}
        zeros = features.new_zeros(features.shape[0], len(texts.names))
        class_scores = sum(contributions.values(), zeros).double()
        logits = sum((weight * evidence[name] for name, weight in label_weights.items()), zeros)
        if present is not None:
            class_scores = class_scores.masked_fill(~present, -torch.inf)
            logits = logits.masked_fill(~present, -torch.inf)
        if self.conditions is None:
            return Decisions(logits, *_of_best_class(class_scores, contributions))
        familiarity, gate, relief = self.conditions.judge(features, evidence, weights, logits, present)
        clarity = gate * (class_scores.amax(-1) - familiarity > LEAST_CLASS_FIT)
        # A class without shots has lost nothing to unfamiliarity.
        reliefs = relief[:, None] * self.conditions.shown
        for each in self.terms.values():
            if isinstance(each.term, NamesAlone):
                # Or it would win the label of every photo under other conditions.
                logits = logits + reliefs * each.label_weight.sum() / each.weight.sum()
                clarity = clarity * self.conditions.shown[logits.argmax(-1)]
        scores, terms = _of_best_class(class_scores + reliefs, contributions | {OTHER_CONDITIONS: reliefs})
        return Decisions(logits, scores, terms, familiarity, clarity)

    def _in_use(self, texts: Texts) -> dict[str, Weighted]:
        return {
            name: each
            for name, each in self.terms.items()
            if each.term.applies(texts) and (_any(each.weight) or _any(each.label_weight))
        }

    def refit(self, support: SupportSet) -> Self:
        """With the same weights, so that scores stay on one scale."""
        return replace(
            self,
            conditions=self.conditions and replace(self.conditions, class_means=support.class_means),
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


def _of_best_class(class_scores: Tensor, contributions: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
    scores, best = class_scores.max(-1)
    return scores, {name: each.gather(1, best[:, None])[:, 0] for name, each in contributions.items()}


def _any(weights: Tensor) -> bool:
    return any(weights.tolist())
