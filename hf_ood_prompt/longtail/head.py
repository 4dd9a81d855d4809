"""The scores of a long-tail model."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ..detection import scores
from ..detection.head import DEFAULT, Decisions, Head
from .losses import GROUP_NAMES, calibrated
from .network import LongTailNetwork

RECORDED = ("counts", "groups", "tau", "outlier_class")


@dataclass(frozen=True, kw_only=True, eq=False)
class LongTailHead(Head):
    tau: float
    outlier_class: bool
    network: LongTailNetwork
    """A frozen copy of the model's."""
    counts: list[int]
    """Of each class's photos."""
    groups: list[int]
    """Each class's index into GROUP_NAMES; empty before training."""

    def training_logits(self, features: Tensor) -> Tensor:
        return self.network(self.embeddings(features))[1]

    def decide(self, features: Tensor) -> Decisions:
        logits = calibrated(self.training_logits(features), torch.tensor(self.counts), self.tau)
        # The log-odds rank as the paper's -P(outlier) does, but do not round to 0.
        score = scores.log_odds(logits[:, :-1], logits[:, -1:]) if self.outlier_class else scores.max_softmax(logits)
        return Decisions(logits[:, : len(self.counts)], score, {DEFAULT: score})

    def deciding_numbers(self) -> tuple[dict[str, Tensor], Any]:
        return self.network.state_dict(), [self.counts, float(self.tau), self.outlier_class]

    def class_groups(self) -> dict[str, list[int]]:
        return {
            name: [k for k, own in enumerate(self.groups) if own == group] for group, name in enumerate(GROUP_NAMES)
        }

    def record(self) -> dict[str, Any]:
        """All but the tensors, as JSON."""
        return super().record() | {name: getattr(self, name) for name in RECORDED}

    @classmethod
    def from_saved(cls, network: LongTailNetwork, zero_shot: Tensor, record: dict[str, Any]) -> Self:
        own = {name: record[name] for name in RECORDED}
        return cls(network=network, zero_shot=zero_shot, **cls.fields_in(record), **own)
