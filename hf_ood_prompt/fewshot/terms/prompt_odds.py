"""The prompt method's own score, for all classes alike. In the paper, that is the log-odds of the ID prompts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..support import SupportSet
from .term import Term


@dataclass(frozen=True)
class PromptOdds(Term):
    def evidence(self, features: Tensor, support: SupportSet, present: Tensor | None = None) -> Tensor:
        logits, classes = support.logits(features, support.prompts), len(support.names)
        id_logits = logits[:, :classes] if present is None else logits[:, :classes].masked_fill(~present, -torch.inf)
        return support.method.score(id_logits, logits[:, classes:], support.scale)[:, None]
