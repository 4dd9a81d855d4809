"""The scores of an ID-like model, as functions of image embeddings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..backbones.base import TEMPLATE, Backbone
from ..data.decoding import ImageSource
from ..data.labels import readable_name
from ..detection import scores
from ..detection.head import DEFAULT, Head, Score
from ..errors import check_range
from .config import IDLikeConfig
from .fusion import FULL_TRUST_LOGITS, Fusion, class_sums

MAX_NEGATIVE_WORDS = 100_000
SAME_EMBEDDING_COSINE = 0.99999
PROMPT_WEIGHT = 0.2
# A negative word counts against an image once it beats a contentless prompt by this many logits.
NEGATIVE_MARGIN_LOGITS = 3.0
NEGATIVE_WEIGHT = 0.8
# An outlier photo counts against an image from this far, in cosine, behind the image's best prototype.
OUTLIER_MARGIN = 0.1


def clean_words(words: Iterable[str], backbone: Backbone) -> list[str]:
    """Each word once, checked against the text encoder's length."""
    cleaned = list(dict.fromkeys(filter(None, map(str.strip, [words] if isinstance(words, str) else words))))
    check_range("The number of negative words", len(cleaned), 0, MAX_NEGATIVE_WORDS)
    for word in cleaned:
        backbone.check_fits(backbone.tokenize(TEMPLATE.format(readable_name(word))), word)
    return cleaned


def embed_words(backbone: Backbone, words: list[str], shared: bool = False) -> tuple[Tensor, Tensor]:
    """The words in the usual template, and that averaged with the bare words, which rejects look-alikes better."""
    templated = backbone.embed_names(words, TEMPLATE, shared)
    return templated, normalize(templated + backbone.embed_names(words, "{}", shared), dim=-1)


@dataclass(kw_only=True)
class IDLikeHead(Head):
    recorded = (*Head.recorded, "fused", "negative_words")

    fused: bool
    """Whether label and default score come from `Fusion`, or as in the paper from the learned prompts alone."""
    prompts: Tensor  # [K + C, D]
    names: Tensor  # [K, D]
    blank: Tensor  # [D]
    shots: Tensor  # [n, D]
    shot_labels: Tensor  # [n]
    negatives: Tensor  # [words, D]
    outliers: Tensor  # [photos, D]
    negative_words: list[str] = field(default_factory=list)
    fusion: Fusion | None = None

    @classmethod
    def untrained(cls, config: IDLikeConfig, backbone: Backbone, shared: bool) -> Self:
        """Without prompts and without shots."""
        zero_shot, names = embed_words(backbone, config.class_texts, shared)
        nothing = torch.zeros(0, backbone.embedding_size)
        return cls(
            scale=backbone.scale,
            fused=config.recipe != "paper",
            prompts=nothing,
            zero_shot=zero_shot,
            names=names,
            blank=backbone.embed_blank(),
            shots=nothing,
            shot_labels=torch.zeros(0, dtype=torch.long),
            negatives=nothing,
            outliers=nothing,
        )

    def with_prompts(self, prompts: Tensor) -> Self:
        return replace(self, prompts=prompts, thresholds={}, results=None)

    def with_shots(self, shots: Tensor, labels: Tensor, weight: float | None = None) -> Self:
        fusion = Fusion.fit(shots, labels, self.names, self.blank, self.scale, weight)
        return replace(self, shots=shots, shot_labels=labels, fusion=fusion, thresholds={}, results=None)

    def with_outliers(self, outliers: Tensor) -> Self:
        return replace(self, outliers=outliers, thresholds={}, results=None)

    def with_negatives(self, words: list[str], embeddings: Tensor) -> Self:
        """More words. They enter the default score alone, so the other scores keep their thresholds."""
        return replace(
            self,
            negative_words=self.negative_words + words,
            negatives=torch.cat([self.negatives, embeddings]),
            thresholds={name: threshold for name, threshold in self.thresholds.items() if name != DEFAULT},
            results=None,
        )

    def training_logits(self, embeddings: Tensor) -> Tensor:
        return self.scale * embeddings @ self.prompts.T

    def prompt_logits(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """[N, K] of the ID prompts and [N, C] of the OOD prompts."""
        logits = self.training_logits(embeddings)
        return logits[:, : len(self.names)], logits[:, len(self.names) :]

    def class_logits(self, embeddings: Tensor) -> Tensor:
        id_logits, ood_logits = self.prompt_logits(embeddings)
        if not (self.fused and self.fusion):
            return id_logits
        prompt_odds = id_logits - ood_logits.logsumexp(-1, keepdim=True)
        return self.scale * self.fusion.evidence(embeddings) + PROMPT_WEIGHT * prompt_odds

    def default_score(self, embeddings: Tensor) -> Tensor:
        if self.fused and self.fusion:
            score = scores.max_logit(self.class_logits(embeddings))
        else:
            score = scores.log_odds(*self.prompt_logits(embeddings))
        return score - self._penalty(embeddings)

    def _penalty(self, embeddings: Tensor) -> Tensor:
        """Evidence for what the user named or showed. It never raises a score, so other unknowns stay rejected."""
        penalty = embeddings.new_zeros(len(embeddings))
        if len(self.negatives):
            lead = self.scale * ((embeddings @ self.negatives.T).amax(-1) - self._blank_fit)
            penalty += NEGATIVE_WEIGHT * (lead - NEGATIVE_MARGIN_LOGITS).relu()
        if len(self.outliers) and self.fusion:
            whitened = self.fusion.whiten(embeddings)
            lead = (whitened @ self._whitened_outliers.T).amax(-1) - (whitened @ self.fusion.prototypes.T).amax(-1)
            penalty += self.scale * (lead + OUTLIER_MARGIN).relu()
        return penalty

    @cached_property
    def _blank_fit(self) -> Tensor:
        return (self.shots @ self.blank).mean()

    @cached_property
    def _whitened_outliers(self) -> Tensor:
        assert self.fusion
        return self.fusion.whiten(self.outliers)

    def softmax_logits(self, embeddings: Tensor) -> Tensor:
        return self.prompt_logits(embeddings)[0]

    def trained_on(self, sources: Sequence[ImageSource], embeddings: Tensor) -> Tensor:
        """The same file, whatever the dtype; or the same pixels in another container."""
        same_file = super().trained_on(sources, embeddings)
        return same_file | (self.score(embeddings, "knn") > SAME_EMBEDDING_COSINE) if len(self.shots) else same_file

    def captured_classes(self, words: Tensor) -> Iterator[list[int]]:
        """For each word, the classes whose shots it fits as well as their own name, and as a trusted name would."""
        means = class_sums(self.shots, self.shot_labels, len(self.names)) / self.shot_labels.bincount()[:, None]
        bar = torch.maximum((means * self.names).sum(-1), means @ self.blank + FULL_TRUST_LOGITS / self.scale)
        for word in words:
            is_the_name = self.names @ word > SAME_EMBEDDING_COSINE
            yield ((means @ word >= bar) | is_the_name).nonzero().flatten().tolist()

    def scores(self) -> dict[str, Score]:
        named = super().scores() | {"idlike": lambda x: scores.log_odds(*self.prompt_logits(x))}
        if len(self.shots):
            named["knn"] = lambda x: scores.max_logit(x @ self.shots.T)
            named["prototype"] = lambda x: scores.max_logit(x @ self.class_means.T)
        return named

    @cached_property
    def class_means(self) -> Tensor:
        return normalize(class_sums(self.shots, self.shot_labels, len(self.names)), dim=-1)

    def tensors(self) -> dict[str, Tensor]:
        own = {item.name: getattr(self, item.name) for item in fields(self)}
        fusion = {f"fusion.{name}": value for name, value in vars(self.fusion).items()} if self.fusion else {}
        return {name: value for name, value in own.items() if isinstance(value, Tensor)} | fusion

    @classmethod
    def from_saved(cls, tensors: dict[str, Tensor], record: dict[str, Any]) -> Self:
        own: dict[str, Any] = {name: value for name, value in tensors.items() if not name.startswith("fusion.")}
        fusion = {name.removeprefix("fusion."): value for name, value in tensors.items() if name not in own}
        return cls(**own, **cls.fields_from(record), fusion=Fusion(**fusion) if fusion else None)

    def check_shapes(self, classes: int, ood_prompts: int, size: int) -> None:
        rows = {
            "prompts": classes + ood_prompts,
            "shots": len(self.shot_labels),
            "negatives": len(self.negative_words),
            "outliers": len(self.outliers),
            "fusion.whitening": size,
        }
        vectors = {"blank": size, "shot_labels": len(self.shots), "fusion.offsets": classes}
        for name, tensor in self.tensors().items():
            expected = (vectors[name],) if name in vectors else (rows.get(name, classes), size)
            if tensor.shape != expected or not tensor.isfinite().all():
                raise ValueError(f"{name} is not {expected} finite numbers")
