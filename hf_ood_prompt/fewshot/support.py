"""The support set: the photos and texts that the terms are fitted on."""

from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize


@dataclass(frozen=True, kw_only=True, eq=False)
class SupportSet:
    """Texts are unit-length embeddings, and photos are rows of features."""

    scale: float
    parts: dict[str, tuple[int, int]]
    """Where each part of a row of features starts and stops."""
    names: Tensor  # [K, D]
    null_prompt: Tensor  # [D], a prompt without content
    prompts: Tensor  # [K + C, D], learned
    mined: Tensor  # [words, D], neighbours of the names
    negatives: Tensor  # [words, D], from the user
    shots: Tensor  # [n, F]
    shot_labels: Tensor  # [n]
    outliers: Tensor  # [photos, F]

    def __eq__(self, other: object) -> bool:
        pairs = ((getattr(self, each.name), getattr(other, each.name)) for each in fields(self))
        return isinstance(other, SupportSet) and all(
            torch.equal(own, theirs) if isinstance(own, Tensor) else own == theirs for own, theirs in pairs
        )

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
