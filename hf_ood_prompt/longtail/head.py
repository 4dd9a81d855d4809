"""The scores of a long-tail model, and what keeps them in step with its network."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..backbones.base import TEMPLATE, Backbone
from ..data.labels import class_texts
from ..detection import scores
from ..detection.estimator import Estimator
from ..detection.head import Head
from ..detection.odin import OdinSettings
from ..detection.thresholds import Threshold
from .config import LongTailConfig
from .losses import GROUP_NAMES, calibrated
from .network import LongTailNetwork

RECORDED = ("scale", "shot_digests", "training", "results", "counts", "groups", "tau", "outlier_class")


@dataclass(frozen=True, kw_only=True)
class LongTailHead(Head):
    scale: float
    zero_shot: Tensor
    shot_digests: list[str] = field(default_factory=list)
    outlier_digests: list[str] = field(default_factory=list)
    thresholds: Mapping[str, Threshold] = field(default_factory=dict)
    odin: OdinSettings = field(default_factory=OdinSettings)
    training: dict[str, Any] | None = None
    results: dict[str, Any] | None = None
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

    @property
    def learned_digests(self) -> set[str]:
        return {*self.shot_digests, *self.outlier_digests}

    def record(self) -> dict[str, Any]:
        """All but the tensors, as JSON."""
        thresholds = {name: asdict(threshold) for name, threshold in self.thresholds.items()}
        own = {name: getattr(self, name) for name in (*RECORDED, "outlier_digests")}
        return own | {"thresholds": thresholds, "odin": asdict(self.odin)}

    @classmethod
    def from_saved(cls, network: LongTailNetwork, zero_shot: Tensor, record: dict[str, Any]) -> Self:
        return cls(
            network=network,
            zero_shot=zero_shot,
            thresholds={name: Threshold(**threshold) for name, threshold in record["thresholds"].items()},
            odin=OdinSettings(**record["odin"]),
            outlier_digests=record.get("outlier_digests", []),  # since format version 2
            **{name: record[name] for name in RECORDED},
        )


class LongTailEstimator(Estimator[LongTailHead]):
    """The head holds a copy of the network. When that or tau has changed since, thresholds lapse."""

    def __init__(self, config: LongTailConfig, backbone: Backbone, network: LongTailNetwork) -> None:
        self.config, self.backbone, self.network = config, backbone, network
        self._head: LongTailHead | None = None

    def snapshot(self) -> LongTailNetwork:
        return copy.deepcopy(self.network).requires_grad_(False).cpu()

    @torch.no_grad()
    def head(self, distributed: bool = False) -> LongTailHead:
        head = self._head or self._untrained(distributed)
        pairs = zip(self.network.parameters(), head.network.parameters(), strict=True)
        if head.tau != self.config.tau or not all(torch.equal(own.cpu(), copied) for own, copied in pairs):
            head = replace(head, tau=self.config.tau, network=self.snapshot(), thresholds={}, results=None)
        self._head = head
        return head

    def set_head(self, head: LongTailHead) -> None:
        self._head = head

    def record(self, **facts: Any) -> None:
        self._head = replace(self.head(), **facts)

    def set_thresholds(self, thresholds: Mapping[str, Threshold]) -> None:
        self.record(thresholds=dict(thresholds))

    def _untrained(self, distributed: bool) -> LongTailHead:
        texts = class_texts(self.config.class_names, self.config.readable_names)
        return LongTailHead(
            tau=self.config.tau,
            outlier_class=self.config.outlier_class,
            network=self.snapshot(),
            scale=self.backbone.scale,
            zero_shot=self.backbone.embed_names(texts, TEMPLATE, distributed),
            counts=[1] * len(texts),
            groups=[],
        )
