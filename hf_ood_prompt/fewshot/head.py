"""A fitted few-shot model: from image features to scores and labels. This is what is shipped."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..backbones.base import CENTRE_WIDTH, GRID, centre_weights
from ..backbones.descriptors import COLOUR_WIDTH
from ..backbones.features import CENTRE, COLOUR, EDGES
from ..detection import scores
from ..detection.explanation import Against, Attention
from ..detection.head import DEFAULT, Decisions, Head, Score, plain_name
from ..detection.mahalanobis import Gaussians
from ..errors import InputError
from ..hub.formats import EXAMPLES
from .corrections import Corrections
from .cross_validation import all_but_own
from .fusion import Fusion
from .support import SupportSet, Texts, Words
from .terms.prototypes import Prototypes
from .terms.regions import RegionPrototypes
from .weights import NAMES_ALONE, NEGATIVES, OUTLIERS, WORDS, check_terms, fit_fusion

CORRECTIONS = "corrections"
AGAINST = (WORDS, NEGATIVES, NAMES_ALONE, OUTLIERS, CORRECTIONS)
SHOT_SCORES = ("knn", "prototype", "mahalanobis", "relative_mahalanobis")


def lacks_examples(what: str) -> InputError:
    return InputError(
        f"{what} needs the model's examples, and this copy came without them. They are in {EXAMPLES}, in the folder "
        "where the model was trained. Use that folder, copy the file from there, or ask the model's owner to push it "
        "with --with-examples."
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class FewShotHead(Head):
    classes: tuple[str, ...]
    counts: list[int]
    """Of each class's shots."""
    parts: dict[str, tuple[int, int]]
    """Where each part of a row of features starts and stops."""
    texts: Texts
    mined_words: tuple[str, ...]
    negative_words: tuple[str, ...]
    is_fused: bool
    """Otherwise the learned prompts decide alone, as in the paper."""
    fusion: Fusion
    corrections: Corrections
    quality: Mapping[str, Any] | None = None
    follows_old_rules: bool = False
    """Whether an earlier release fitted its terms."""
    support: SupportSet | None = None
    """A view of the examples, for the baselines that need shots. It is not saved, and no default decision reads it."""

    def decide(self, features: Tensor) -> Decisions:
        return self._with_answers(features, self.fusion.decide(features, self.texts))

    def _with_answers(self, features: Tensor, decisions: Decisions) -> Decisions:
        if not self.has_answers:
            return decisions
        embeddings = self.embeddings(features)
        shift = self.corrections.score_shift(embeddings, decisions.scores)
        return decisions._replace(
            logits=self.corrections.class_logits(embeddings, decisions.logits),
            scores=decisions.scores + shift,
            terms=decisions.terms | {CORRECTIONS: shift},
        )

    def trial(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[N] each, for known photos: the best class, the default score, and that with the photo's class removed."""
        decisions, without = self.fusion.trial(features, self.texts, all_but_own(labels, len(self.classes)))
        decisions = self._with_answers(features, decisions)
        return decisions.logits.argmax(-1), decisions.scores, without

    def changed(self, *, terms: Collection[str]) -> Self:
        """A head with only some of the terms, and no thresholds: for an ablation, such as `terms=["last_layer"]`."""
        if self.support is None:
            raise lacks_examples("Fitting other terms")
        check_terms(terms, self.parts)
        return replace(self, fusion=fit_fusion(self.support, terms), is_fused=True, thresholds={})

    @property
    def has_answers(self) -> bool:
        return len(self.corrections.photos) > 0

    @property
    def patch_score(self) -> tuple[Tensor, Score] | None:
        method = self.texts.method
        return (self.texts.prompts[: len(self.classes)], method.patch_score) if method.scores_patches else None

    def deciding_numbers(self) -> tuple[dict[str, Tensor], Any]:
        tensors, fusion = self.fusion.saved()
        numbers: dict[str, float] = {}
        for part in (self.texts, self.corrections, self.fusion.conditions):
            if part is None:
                continue
            values = {each.name: getattr(part, each.name) for each in fields(part)}
            tensors |= {name: value for name, value in values.items() if isinstance(value, Tensor)}
            numbers |= {name: value for name, value in values.items() if isinstance(value, float)}
        return tensors, [fusion, numbers]

    def is_standardised(self, score: str) -> bool:
        return self.is_fused and score == DEFAULT

    def training_logits(self, features: Tensor) -> Tensor:
        return self.texts.logits(features, self.texts.prompts)

    def prompt_logits(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """[N, K] of the ID prompts and [N, C] of the OOD prompts."""
        logits, classes = self.training_logits(features), len(self.zero_shot)
        return logits[:, :classes], logits[:, classes:]

    def softmax_logits(self, features: Tensor) -> Tensor:
        return self.prompt_logits(features)[0]

    def scores(self) -> dict[str, Score]:
        texts, support = self.texts, self.support
        named = super().scores()
        if len(texts.prompts) > len(texts.names):
            named["idlike"] = lambda x: scores.log_odds(*self.prompt_logits(x))
        words = texts.mined if len(texts.mined) else texts.null_prompt[None]
        named["neglabel"] = lambda x: scores.neg_label(
            self.embeddings(x) @ self.zero_shot.T, self.embeddings(x) @ words.T
        )
        if support is not None and len(support.shots):
            named["knn"] = lambda x: scores.max_logit(self.embeddings(x) @ self.embeddings(support.shots).T)
            named["prototype"] = lambda x: scores.max_logit(self.embeddings(x) @ support.class_means.T)
            named["mahalanobis"] = lambda x: -self._by_class.nearest(self.embeddings(x))
            named["relative_mahalanobis"] = lambda x: self._of_all.nearest(self.embeddings(x)) + named["mahalanobis"](x)
        return named

    def score_name(self, name: str | None) -> str:
        if name and self.support is None and plain_name(name) in map(plain_name, SHOT_SCORES):
            raise lacks_examples(f"The score {name!r}")
        return super().score_name(name)

    @cached_property
    def _by_class(self) -> Gaussians:
        assert self.support is not None
        return Gaussians.fit(self.embeddings(self.support.shots), self.support.shot_labels)

    @cached_property
    def _of_all(self) -> Gaussians:
        assert self.support is not None
        return Gaussians.fit(self.embeddings(self.support.shots), 0 * self.support.shot_labels)

    def against(self, features: Tensor, terms: Mapping[str, float]) -> Against | None:
        worst = min((name for name in terms if name in AGAINST), key=terms.__getitem__, default=None)
        if worst is None or terms[worst] >= 0:
            return None
        if worst in (OUTLIERS, CORRECTIONS):
            return Against("outlier", "unnamed")
        mined = Words(self.mined_words, self.texts.mined)
        negatives = Words(self.negative_words, self.texts.negatives)
        words = {WORDS: mined, NEGATIVES: negatives}.get(worst) or mined + negatives
        if not words.words:
            return None
        row = int(self.texts.logits(features, words.embeddings).argmax())
        is_mined = worst != NEGATIVES and row < len(mined.words)
        return Against("look-alike word" if is_mined else "negative word", words.words[row])

    def attention(self, features: Tensor) -> Attention | None:
        terms = [each for each in self.fusion.terms.values() if each.term.applies(self.texts)]
        maps = [
            (each.share, each.term.attention(features)) for each in terms if isinstance(each.term, RegionPrototypes)
        ]
        for name, width in ((CENTRE, CENTRE_WIDTH), (EDGES, CENTRE_WIDTH), (COLOUR, COLOUR_WIDTH)):
            if centred := self.fusion.terms.get(name):
                maps.append((centred.share, centre_weights(GRID, width)[None]))
        if not maps:
            return None
        weights = normalize(torch.cat([(share + 1e-9) * own.double() for share, own in maps]).sum(0), 1, dim=0)
        share = sum(share for share, _ in maps) / max(1e-9, sum(each.share for each in terms))
        return Attention(weights.view(GRID, GRID).round(decimals=4).tolist(), share)

    def similarity_space(self, features: Tensor) -> Tensor:
        """The whitened parts, centred on the shots, each as far as the score relies on it."""
        parts = [
            math.sqrt(share + 1e-3) * normalize(term.whitened(features) - centre, dim=-1)
            for share, term, centre in self._centred_terms
        ]
        return normalize(torch.cat(parts, dim=1), dim=-1) if parts else self.embeddings(features)

    @cached_property
    def _centred_terms(self) -> list[tuple[float, Prototypes, Tensor]]:
        found = []
        for each in self.fusion.terms.values():
            if isinstance(term := each.term, Prototypes):
                rows = term.prototypes if self.support is None else term.whitened(self.support.shots)
                found.append((each.share, term, rows.mean(0)))
        return found
