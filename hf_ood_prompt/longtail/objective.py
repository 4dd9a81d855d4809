"""What a long-tail network is trained on, and the weighted terms of one step."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from . import losses
from .arguments import LongTailTrainingArguments
from .losses import HEAD, TAIL

Forward = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]
"""Embeddings -> their features, their logits, and the classes' prototypes."""


@dataclass
class Examples:
    embeddings: Tensor  # [photos, D]
    labels: Tensor
    groups: Tensor  # [k]
    outliers: Tensor  # [O, D]
    cut_from: Tensor | None
    """[O]: where the outliers are mined, the row of each one's photo."""

    def batch(self, rows: list[int]) -> dict[str, Tensor]:
        return {"id_embeds": self.embeddings[rows], "labels": self.labels[rows]}

    def class_means(self) -> Tensor:
        """[k, D]"""
        sums = torch.zeros(len(self.groups), self.embeddings.shape[1]).index_add_(0, self.labels, self.embeddings)
        return sums / self.labels.bincount()[:, None]

    def without(self, left_out: Tensor) -> "Examples":
        """Without some photos [photos] and their crops, unless those are all the outliers that there are."""
        outliers = self.outliers
        if self.cut_from is not None and not left_out[self.cut_from].all():
            outliers = outliers[~left_out[self.cut_from]]
        return Examples(self.embeddings[~left_out], self.labels[~left_out], self.groups, outliers, None)


@dataclass
class Objective:
    args: LongTailTrainingArguments
    outlier_class: bool

    @property
    def outlier_weights(self) -> dict[str, float]:
        return {
            "loss_outlier": self.args.gamma if self.outlier_class else 0.0,
            "loss_exposure": self.args.outlier_exposure,
            "loss_tail": self.args.alpha,
            "loss_head": self.args.beta,
        }

    def terms(self, forward: Forward, batch: dict[str, Tensor], examples: Examples) -> dict[str, tuple[float, Tensor]]:
        """The weight and value of each term that is turned on."""
        args, labels = self.args, batch["labels"]
        # Drawn from torch's global generator, which checkpoints keep and every process seeds alike.
        outliers = examples.outliers[torch.randperm(len(examples.outliers))[: args.outlier_batch_size]]
        all_features, all_logits, prototypes = forward(torch.cat([batch["id_embeds"], outliers.to(labels.device)]))
        logits, outlier_logits = all_logits.split([len(labels), len(outliers)])
        features, outlier_features = all_features.split([len(labels), len(outliers)])
        groups = examples.groups.to(labels.device)
        in_tail, head_features = groups[labels] == TAIL, features[groups[labels] == HEAD]
        place_in_tail, prototypes = (groups == TAIL).cumsum(0) - 1, prototypes[groups == TAIL]
        if len(head_features):
            head_features = head_features[torch.randint(len(head_features), (len(outliers),))]
        terms = {
            "loss_outlier": lambda: losses.outlier_class_loss(outlier_logits),
            "loss_exposure": lambda: losses.outlier_exposure_loss(outlier_logits),
            "loss_tail": lambda: losses.tail_loss(
                features[in_tail], place_in_tail[labels[in_tail]], prototypes, outlier_features, args.temperature
            ),
            "loss_head": lambda: losses.head_loss(outlier_features, head_features, args.margin),
        }
        weighted = {name: (weight, terms[name]()) for name, weight in self.outlier_weights.items() if weight}
        return {"loss_in": (1.0, cross_entropy(logits, labels)), **weighted}
