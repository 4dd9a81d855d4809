"""A fitted few-shot model: from image features to scores and labels. Nothing writes into it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..backbones.base import CENTRE_WIDTH, GRID, centre_weights
from ..backbones.descriptors import COLOUR_WIDTH
from ..backbones.features import CENTRE, COLOUR, EDGES
from ..detection import scores
from ..detection.explanation import Against, Attention
from ..detection.head import DEFAULT, TYPICAL_CLASS_WIDTH, Head, Score
from ..detection.mahalanobis import Gaussians
from ..detection.odin import OdinSettings
from ..detection.thresholds import Threshold
from ..embedding.copies import Identities
from ..images.decoding import ImageSource
from .corrections import Corrections
from .cross_validation import all_but_own
from .examples import Examples, Photo, Role, Words
from .fusion import Fusion
from .support import PromptScores, SupportSet
from .terms.prototypes import Prototypes
from .terms.regions import RegionPrototypes
from .weights import NAMES_ALONE, NEGATIVES, OUTLIERS, WORDS, fit_fusion, paper_fusion
from .words import usable_words

CORRECTIONS = "corrections"
AGAINST = (WORDS, NEGATIVES, NAMES_ALONE, OUTLIERS, CORRECTIONS)


@dataclass(frozen=True, kw_only=True, eq=False)
class FewShotHead(Head):
    examples: Examples
    word_rows: Sequence[int]
    """The candidate words that count."""
    support: SupportSet
    fusion: Fusion
    corrections: Corrections
    thresholds: Mapping[str, Threshold] = field(default_factory=dict)
    quality: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, examples: Examples, earlier: "FewShotHead | None" = None) -> Self:
        """Its scores alone; `fit_head` adds the thresholds.

        Where the evidence is that of an `earlier` head, so are the terms. A model of an older release therefore keeps
        its scores when only its threshold or a label changes.
        """
        if earlier and _evidence(earlier.examples) == _evidence(examples):
            rows, support, fusion = earlier.word_rows, earlier.support, earlier.fusion
        else:
            rows = usable_words(examples)
            support = replace(examples.support, mined=examples.candidates.embeddings[rows])
            fusion = paper_fusion(support) if examples.terms is None else fit_fusion(support, examples.terms)
        width = _class_width(support.shots[:, : len(support.null_prompt)], support.shot_labels)
        corrections = Corrections.fit(examples, width)
        return cls(examples=examples, word_rows=rows, support=support, fusion=fusion, corrections=corrections)

    def with_method(self, method: PromptScores) -> Self:
        """For a head that was read from a file."""
        return replace(
            self, examples=replace(self.examples, method=method), support=replace(self.support, method=method)
        )

    @property
    def patch_score(self) -> tuple[Tensor, Score] | None:
        method = self.examples.method
        return (self.support.prompts[: len(self.zero_shot)], method.patch_score) if method.scores_patches else None

    def changed(self, **changes: Any) -> Self:
        """The head of other examples, without thresholds: for an ablation, such as `terms=["last_layer"]`."""
        return self.of(self.examples.changed(**changes))

    @property
    def scale(self) -> float:
        return self.examples.scale

    @property
    def zero_shot(self) -> Tensor:
        return self.examples.zero_shot

    @property
    def parts(self) -> dict[str, tuple[int, int]]:
        return self.examples.parts

    @property
    def odin(self) -> OdinSettings:
        return self.examples.odin

    @property
    def results(self) -> dict[str, Any] | None:
        return self.examples.results

    @property
    def training(self) -> dict[str, Any] | None:
        """The run's record, with the figures of the model as it is now."""
        if (record := self.examples.training) is None:
            return None
        support = self.support
        rows = {"outlier_photos": support.outliers, "negative_words": support.negatives, "mined_words": support.mined}
        settings = record["settings"] | {name: len(each) for name, each in rows.items()}
        quality = {"quality": self.quality} if self.quality else {}
        return {**record, "photos": len(support.shots), "settings": settings, **quality}

    @cached_property
    def mined(self) -> Words:
        return self.examples.candidates.at(self.word_rows)

    @cached_property
    def learned(self) -> list[Photo]:
        """Every photo but the calibration sets."""
        answered = set(self.examples.answered)
        return [photo for photo in self.examples.photos if photo.role is not Role.CALIBRATION or photo in answered]

    @property
    def learned_digests(self) -> set[str]:
        return {photo.digest for photo in self.learned}

    @property
    def has_answers(self) -> bool:
        return len(self.corrections.photos) > 0

    def trained_on(self, sources: Sequence[ImageSource], features: Tensor) -> Tensor:
        """The same file, whatever the dtype; the same pixels in another container; or a copy that was saved again."""
        return Identities.of(sources, self.embeddings(features)).are_among(self.identities(self.learned))

    def seen(self, sources: Sequence[ImageSource], features: Tensor) -> dict[str, int]:
        own, every = Identities.of(sources, self.embeddings(features)), self.identities(self.examples.photos)
        trained, shown = own.are_among(self.identities(self.learned)), own.are_among(every)
        return {
            "trained_on": int(trained.sum()),
            "calibrated_on": int((shown & ~trained).sum()),
            "unchecked": int(np.isnan(every.sketches[:, 0]).sum()),
        }

    def identities(self, photos: Sequence[Photo]) -> Identities:
        return Identities.recalled([photo.digest for photo in photos], self.examples.embeddings_of(photos))

    def training_logits(self, features: Tensor) -> Tensor:
        return self.support.logits(features, self.support.prompts)

    def prompt_logits(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """[N, K] of the ID prompts and [N, C] of the OOD prompts."""
        logits, classes = self.training_logits(features), len(self.zero_shot)
        return logits[:, :classes], logits[:, classes:]

    def softmax_logits(self, features: Tensor) -> Tensor:
        return self.prompt_logits(features)[0]

    def class_logits(self, features: Tensor) -> Tensor:
        logits = self.fusion.class_logits(features, self.support)
        return self.corrections.class_logits(self.embeddings(features), logits)

    def default_score(self, features: Tensor) -> Tensor:
        scores = self.fusion.class_scores(features, self.support).amax(-1)
        return scores + self.corrections.score_shift(self.embeddings(features), scores)

    def trial(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[N] each, for known photos: the best class, the default score, and that with the photo's class removed."""
        logits, scores, without = self.fusion.trial(features, self.support, all_but_own(labels, len(self.zero_shot)))
        embeddings, scores = self.embeddings(features), scores.amax(-1)
        best = self.corrections.class_logits(embeddings, logits).argmax(-1)
        return best, scores + self.corrections.score_shift(embeddings, scores), without.amax(-1)

    def scores(self) -> dict[str, Score]:
        support = self.support
        named = super().scores()
        if len(support.prompts) > len(support.names):
            named["idlike"] = lambda x: scores.log_odds(*self.prompt_logits(x))
        words = support.mined if len(support.mined) else support.null_prompt[None]
        named["neglabel"] = lambda x: scores.neg_label(
            self.embeddings(x) @ self.zero_shot.T, self.embeddings(x) @ words.T
        )
        if len(support.shots):
            named["knn"] = lambda x: scores.max_logit(self.embeddings(x) @ self.embeddings(support.shots).T)
            named["prototype"] = lambda x: scores.max_logit(self.embeddings(x) @ support.class_means.T)
            named["mahalanobis"] = lambda x: -self._by_class.nearest(self.embeddings(x))
            named["relative_mahalanobis"] = lambda x: self._of_all.nearest(self.embeddings(x)) + named["mahalanobis"](x)
        return named

    @cached_property
    def _by_class(self) -> Gaussians:
        return Gaussians.fit(self.embeddings(self.support.shots), self.support.shot_labels)

    @cached_property
    def _of_all(self) -> Gaussians:
        return Gaussians.fit(self.embeddings(self.support.shots), 0 * self.support.shot_labels)

    def score_terms(self, features: Tensor) -> dict[str, Tensor]:
        """Those of the class that scores best."""
        scores, best = self.fusion.class_scores(features, self.support).max(-1, keepdim=True)
        contributions = self.fusion.contributions(features, self.support)
        terms = {name: each.gather(1, best)[:, 0] for name, each in contributions.items()}
        return terms | ({CORRECTIONS: self.default_score(features) - scores[:, 0]} if self.has_answers else {})

    def _nearest(self, features: Tensor, rows: Tensor) -> tuple[float, int]:
        cosine, row = (self.embeddings(rows) @ self.embeddings(features)[0]).max(0)
        return float(cosine), int(row)

    def nearest_shot(self, features: Tensor) -> tuple[int, float, str] | None:
        if not len(self.support.shots):
            return None
        cosine, row = self._nearest(features, self.support.shots)
        return int(self.support.shot_labels[row]), cosine, self.examples.shots[row].digest

    def against(self, features: Tensor, recall_path: Callable[[str], str | None]) -> Against | None:
        terms, mined, negatives = self.score_terms(features), self.mined, self.examples.active_negatives
        worst = min((name for name in terms if name in AGAINST), key=lambda name: float(terms[name]), default=None)
        if worst is None or terms[worst] >= 0:
            return None
        if worst in (OUTLIERS, CORRECTIONS):
            rejected = [photo for photo in self.learned if photo.label not in self.examples.class_ids]
            row = self._nearest(features, self.examples.embeddings_of(rejected))[1]
            path, retired = recall_path(rejected[row].digest), rejected[row].label
            return Against("outlier", path or (f"of the retired class {retired}" if retired else f"number {row + 1}"))
        words = {WORDS: mined, NEGATIVES: negatives}.get(worst) or mined + negatives
        if not words.words:
            return None
        row = int(self.support.logits(features, words.embeddings).argmax())
        is_mined = worst != NEGATIVES and row < len(mined.words)
        return Against("look-alike word" if is_mined else "negative word", words.words[row])

    def attention(self, features: Tensor) -> Attention | None:
        terms = [each for each in self.fusion.terms.values() if each.term.applies(self.support)]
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
            math.sqrt(each.share + 1e-3)
            * normalize(term.whitened(features) - term.whitened(self.support.shots).mean(0), dim=-1)
            for each in self.fusion.terms.values()
            if isinstance(term := each.term, Prototypes)
        ]
        return normalize(torch.cat(parts, dim=1), dim=-1) if parts else self.embeddings(features)

    def known_scores(self, name: str) -> tuple[float, float]:
        photos = self.examples.calibration or self.examples.shots
        if name == DEFAULT and self.examples.terms is not None:
            return 0.0, 1.0  # as the terms are weighted
        if len(photos) < 2 or name not in self.scores():
            return super().known_scores(name)
        scores = self.score(self.examples.features_of(photos), name)
        return float(scores.median()), max(1e-9, float(scores.quantile(0.84) - scores.quantile(0.16)) / 2)

    def calibration_photos(self) -> tuple[Tensor, list[str], bool]:
        examples = self.examples
        photos = [photo for photo in examples.calibration if not photo.answered]
        is_fair = examples.calibration_is_fair and len(photos) == len(examples.calibration)
        return examples.features_of(photos), [photo.digest for photo in photos], is_fair

    def class_width(self) -> float:
        known = [*self.examples.shots, *self.examples.calibration]
        return _class_width(self.examples.embeddings_of(known), self.examples.labels_of(known))

    def group_width(self) -> float:
        known = [*self.examples.shots, *self.examples.calibration]
        return _class_width(self.similarity_space(self.examples.features_of(known)), self.examples.labels_of(known))


def _evidence(examples: Examples) -> tuple[Any, ...]:
    return examples.terms and list(examples.terms), examples.vetoed, examples.support


def _class_width(rows: Tensor, labels: Tensor) -> float:
    """The mean of 1 - cosine between two unit rows of a class."""
    counts = labels.bincount()
    sums = rows.new_zeros(len(counts), rows.shape[1], dtype=torch.float64).index_add_(0, labels, rows.double())
    pairs = int((counts * (counts - 1)).sum())
    return max(0, 1 - float(sums.square().sum() - len(rows)) / pairs) if pairs else TYPICAL_CLASS_WIDTH
