"""The scores of an ID-like model, as functions of image features."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from ..data.decoding import ImageSource
from ..detection import scores
from ..detection.head import DEFAULT, Head, Score
from ..detection.mahalanobis import Gaussians
from .evidence.fitting import NEGATIVES, fit_fusion, paper_fusion
from .evidence.fusion import Fusion
from .evidence.term import Material

SAME_EMBEDDING_COSINE = 0.99999


@dataclass(kw_only=True)
class IDLikeHead(Head, Material):
    recorded = (*Head.recorded, "parts", "terms", "mined_words", "vetoed_words", "negative_words")

    terms: list[str] | None
    """Those that a new fit may weigh. With None, the learned prompts decide alone, as in the paper."""
    held_out: Tensor  # [photos, F], which set the thresholds
    held_out_labels: Tensor  # [photos]
    mined_words: list[str] = field(default_factory=list)
    vetoed_words: list[str] = field(default_factory=list)
    negative_words: list[str] = field(default_factory=list)
    fitted: Fusion | None = None

    @property
    def fusion(self) -> Fusion:
        """The terms and weights that were saved; after a change, they are fitted when first needed."""
        if self.fitted is None:
            self.fitted = paper_fusion(self) if self.terms is None else fit_fusion(self, self.terms)
        return self.fitted

    def changed(self, **changes: Any) -> Self:
        """With other prompts, photos, words or terms. Weights, thresholds and results lapse."""
        return replace(self, **changes, fitted=None, thresholds={}, results=None)

    def with_negatives(self, words: list[str], embeddings: Tensor) -> Self:
        """More words. They enter the default score alone, so the other scores keep their thresholds."""
        head = replace(
            self,
            negative_words=self.negative_words + words,
            negatives=torch.cat([self.negatives, embeddings]),
            thresholds={name: threshold for name, threshold in self.thresholds.items() if name != DEFAULT},
            results=None,
        )
        head.fitted = self.fitted and self.fitted.refit(head, only=[NEGATIVES])
        return head

    def training_logits(self, features: Tensor) -> Tensor:
        return self.logits(features, self.prompts)

    def prompt_logits(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """[N, K] of the ID prompts and [N, C] of the OOD prompts."""
        logits = self.training_logits(features)
        return logits[:, : len(self.names)], logits[:, len(self.names) :]

    def class_logits(self, features: Tensor) -> Tensor:
        return self.fusion.class_logits(features, self)

    def default_score(self, features: Tensor) -> Tensor:
        return self.fusion.class_scores(features, self).amax(-1)

    def softmax_logits(self, features: Tensor) -> Tensor:
        return self.prompt_logits(features)[0]

    def trained_on(self, sources: Sequence[ImageSource], features: Tensor) -> Tensor:
        """The same file, whatever the dtype; or the same pixels in another container."""
        same_file = super().trained_on(sources, features)
        return same_file | (self.score(features, "knn") > SAME_EMBEDDING_COSINE) if len(self.shots) else same_file

    def scores(self) -> dict[str, Score]:
        named = super().scores() | {"idlike": lambda x: scores.log_odds(*self.prompt_logits(x))}
        if len(self.shots):
            named["knn"] = lambda x: scores.max_logit(self.embeddings(x) @ self.embeddings(self.shots).T)
            named["prototype"] = lambda x: scores.max_logit(self.embeddings(x) @ self.class_means.T)
            named["mahalanobis"] = lambda x: -self._by_class.nearest(self.embeddings(x))
            named["relative_mahalanobis"] = lambda x: self._of_all.nearest(self.embeddings(x)) + named["mahalanobis"](x)
        return named

    @cached_property
    def _by_class(self) -> Gaussians:
        return Gaussians.fit(self.embeddings(self.shots), self.shot_labels)

    @cached_property
    def _of_all(self) -> Gaussians:
        return Gaussians.fit(self.embeddings(self.shots), 0 * self.shot_labels)

    def tensors(self) -> dict[str, Tensor]:
        own = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: value for name, value in own.items() if isinstance(value, Tensor)} | self.fusion.saved()[0]

    def record(self) -> dict[str, Any]:
        return super().record() | {"fusion": self.fusion.saved()[1]}

    @classmethod
    def from_saved(cls, tensors: dict[str, Tensor], record: dict[str, Any]) -> Self:
        own: dict[str, Any] = {name: value for name, value in tensors.items() if "." not in name}
        head = cls(**own, **cls.fields_from(record), fitted=Fusion.from_saved(tensors, record["fusion"]))
        head.parts = {name: (start, stop) for name, (start, stop) in head.parts.items()}
        return head

    def check_shapes(self, classes: int, ood_prompts: int, size: int) -> None:
        expected = {
            "zero_shot": (classes, size),
            "names": (classes, size),
            "blank": (size,),
            "prompts": (classes + ood_prompts, size),
            "mined": (len(self.mined_words), size),
            "negatives": (len(self.negative_words), size),
            "shots": (len(self.shot_labels), self.width),
            "held_out": (len(self.held_out_labels), self.width),
            "outliers": (len(self.outliers), self.width),
        }
        for name, tensor in self.tensors().items():
            if tensor.shape != expected.get(name, tensor.shape) or not tensor.isfinite().all():
                raise ValueError(f"{name} is not {expected.get(name, tuple(tensor.shape))} finite numbers")
        # The terms' own tensors must fit these.
        blank_row = torch.zeros(1, self.width)
        self.default_score(blank_row), self.class_logits(blank_row)
