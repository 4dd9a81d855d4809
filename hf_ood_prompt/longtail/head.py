"""The scores of a long-tail model, and their owner."""

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..backbones.base import TEMPLATE, Backbone
from ..data.labels import class_texts
from ..detection import scores
from ..detection.head import Head
from ..detection.owner import HeadOwner
from .config import LongTailConfig
from .losses import GROUP_NAMES, calibrated
from .network import LongTailNetwork


@dataclass(kw_only=True)
class LongTailHead(Head):
    recorded = (*Head.recorded, "counts", "groups", "tau", "outlier_class")

    tau: float
    outlier_class: bool
    network: LongTailNetwork
    counts: list[int]
    """Of each class's photos."""
    groups: list[int]
    """Each class's index into GROUP_NAMES; empty before training."""

    def training_logits(self, features: Tensor) -> Tensor:
        return self.network(self.embeddings(features))[1]

    def _calibrated(self, features: Tensor) -> Tensor:
        return calibrated(self.training_logits(features), torch.tensor(self.counts), self.tau)

    def class_logits(self, features: Tensor) -> Tensor:
        return self._calibrated(features)[:, : len(self.counts)]

    def default_score(self, features: Tensor) -> Tensor:
        """The log-odds against the outlier class, which rank as the paper's -P(outlier) but do not round to 0."""
        logits = self._calibrated(features)
        if self.outlier_class:
            return scores.log_odds(logits[:, :-1], logits[:, -1:])
        return scores.max_softmax(logits)

    def class_groups(self) -> dict[str, list[int]]:
        return {
            name: [k for k, own in enumerate(self.groups) if own == group] for group, name in enumerate(GROUP_NAMES)
        }


class LongTailHeadOwner(HeadOwner[LongTailHead]):
    """The head holds a copy of the network. When that or tau has changed since, thresholds lapse."""

    def __init__(self, config: LongTailConfig, backbone: Backbone, network: LongTailNetwork) -> None:
        super().__init__()
        self.config, self.backbone, self.network = config, backbone, network

    def snapshot(self) -> LongTailNetwork:
        return copy.deepcopy(self.network).requires_grad_(False).cpu()

    def _untrained(self, shared: bool) -> LongTailHead:
        texts = class_texts(self.config.class_names, self.config.readable_names)
        return LongTailHead(
            tau=self.config.tau,
            outlier_class=self.config.outlier_class,
            network=self.snapshot(),
            scale=self.backbone.scale,
            zero_shot=self.backbone.embed_names(texts, TEMPLATE, shared),
            counts=[1] * len(texts),
            groups=[],
        )

    def _in_step(self, head: LongTailHead, shared: bool) -> LongTailHead:
        pairs = zip(self.network.parameters(), head.network.parameters(), strict=True)
        if head.tau == self.config.tau and all(torch.equal(own.cpu(), copied) for own, copied in pairs):
            return head
        return replace(head, tau=self.config.tau, network=self.snapshot(), thresholds={}, results=None)
