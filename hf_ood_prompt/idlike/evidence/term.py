"""What a term is, and what it may draw on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize


@dataclass(kw_only=True)
class Material:
    """All that a model has been shown and told. Texts are unit-length embeddings, and photos are rows of features."""

    scale: float
    parts: dict[str, tuple[int, int]]
    """Where each part of a row of features starts and stops."""
    names: Tensor  # [K, D]
    blank: Tensor  # [D], a prompt without content
    prompts: Tensor  # [K + C, D], learned
    mined: Tensor  # [words, D], neighbours of the names
    negatives: Tensor  # [words, D], from the user
    shots: Tensor  # [n, F]
    shot_labels: Tensor  # [n]
    outliers: Tensor  # [photos, F]

    @property
    def width(self) -> int:
        """F, as far as the shots have it."""
        return max(stop for _, stop in self.parts.values())

    def logits(self, features: Tensor, texts: Tensor) -> Tensor:
        """[N, texts]"""
        return self.scale * features[:, : texts.shape[1]] @ texts.T

    @cached_property
    def counts(self) -> Tensor:
        """[K]: each class's shots."""
        return self.shot_labels.bincount(minlength=len(self.names))

    def per_class(self, of_shots: Tensor) -> Tensor:
        """[n, ...] -> [K, ...]: the mean over each class's shots, and 0 where it has none."""
        sums = of_shots.new_zeros(len(self.names), *of_shots.shape[1:]).index_add_(0, self.shot_labels, of_shots)
        return (sums.movedim(0, -1) / self.counts.clamp(min=1)).movedim(-1, 0).contiguous()

    def own_logits(self, texts: Tensor) -> Tensor:
        """[K]: how well each class's text [K, D] fits that class's shots."""
        return self.scale * (self.per_class(self.shots[:, : texts.shape[1]]) * texts).sum(-1)

    def best_on_shots(self, words: Tensor) -> Tensor:
        """[K]: the logit of whichever word fits a shot best, as a mean over each class's shots."""
        if not (len(words) and len(self.shots)):
            return torch.zeros(len(self.names))
        return self.per_class(torch.cat([self.logits(rows, words).amax(-1) for rows in self.shots.split(256)]))

    @cached_property
    def class_means(self) -> Tensor:
        """[K, D], of unit length."""
        return normalize(self.per_class(self.shots[:, : self.names.shape[1]]), dim=-1)


@dataclass
class Term(ABC):
    """One kind of evidence. Its fields are saved with the model, so it holds every constant that `evidence` uses."""

    @abstractmethod
    def evidence(self, features: Tensor, material: Material, present: Tensor | None = None) -> Tensor:
        """[N, K] for each class, or [N, 1] for all alike. Higher speaks for the class.

        `present` [N, K] asks what it would be if each row had only some of the classes.
        """

    def refit(self, material: Material) -> Self:
        """The same term with the same constants, on other shots or words."""
        return self

    def applies(self, material: Material) -> bool:
        """False while it has nothing to go by."""
        return True


def all_but_own(labels: Tensor, classes: int) -> Tensor:
    """[N, K]: each row's classes, if its own were unknown."""
    return labels[:, None] != torch.arange(classes)
