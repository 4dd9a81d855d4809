"""The texts that a decision reads, and the support set: those with the photos that the terms are fitted on."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..detection.memory import TYPICAL_CLASS_WIDTH
from ..detection.scores import log_odds


class PromptScores:
    """How a prompt-learning method scores an image by its prompts alone. Higher is more like the known classes."""

    def score(self, id_logits: Tensor, ood_logits: Tensor, scale: float) -> Tensor:
        """By default, the log-odds of the ID prompts against the OOD prompts.

        Args:
            id_logits: [N, K]
            ood_logits: [N, C]
            scale: The factor from cosines to logits.

        Returns:
            [N]
        """
        return log_odds(id_logits, ood_logits)

    def patch_score(self, cosines: Tensor) -> Tensor:
        """Override this for a score that also needs the patches. It then decides, at the cost of a second pass.

        Args:
            cosines: [1 + P, K], of one image's embedding and then its patches, to the ID prompts.

        Returns:
            One number.
        """
        raise NotImplementedError

    @property
    def scores_patches(self) -> bool:
        return type(self).patch_score is not PromptScores.patch_score


ID_LIKE_SCORES = PromptScores()


@dataclass(frozen=True)
class Words:
    words: tuple[str, ...]
    embeddings: Tensor  # [words, D]

    def __add__(self, other: "Words") -> "Words":
        return Words(self.words + other.words, torch.cat([self.embeddings, other.embeddings]))

    def at(self, rows: Iterable[int]) -> "Words":
        rows = list(rows)
        return Words(tuple(self.words[row] for row in rows), self.embeddings[rows])


@dataclass(frozen=True, kw_only=True, eq=False)
class Texts:
    """Unit-length embeddings."""

    scale: float
    names: Tensor  # [K, D]
    null_prompt: Tensor  # [D], a prompt without content
    prompts: Tensor  # [K + C, D], learned
    mined: Tensor  # [words, D], neighbours of the names
    negatives: Tensor  # [words, D], from the user
    method: PromptScores = ID_LIKE_SCORES
    """That learned the prompts. It is code, so a saved model holds only its name."""

    def logits(self, features: Tensor, texts: Tensor) -> Tensor:
        """[N, texts]"""
        return self.scale * features[:, : texts.shape[1]] @ texts.T


@dataclass(frozen=True, kw_only=True, eq=False)
class SupportSet(Texts):
    parts: dict[str, tuple[int, int]]
    """Where each part of a row of features starts and stops."""
    shots: Tensor  # [n, F]
    shot_labels: Tensor  # [n]
    outliers: Tensor  # [photos, D]

    def __eq__(self, other: object) -> bool:
        pairs = ((getattr(self, each.name), getattr(other, each.name)) for each in fields(self))
        return isinstance(other, SupportSet) and all(
            torch.equal(own, theirs) if isinstance(own, Tensor) else own == theirs for own, theirs in pairs
        )

    @property
    def texts(self) -> Texts:
        return Texts(**{each.name: getattr(self, each.name) for each in fields(Texts)})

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


def class_width(rows: Tensor, labels: Tensor) -> float:
    """The mean of 1 - cosine between two unit rows of a class."""
    counts = labels.bincount()
    sums = rows.new_zeros(len(counts), rows.shape[1], dtype=torch.float64).index_add_(0, labels, rows.double())
    pairs = int((counts * (counts - 1)).sum())
    return max(0, 1 - float(sums.square().sum() - len(rows)) / pairs) if pairs else TYPICAL_CLASS_WIDTH
