"""The prompt method's own score, for all classes alike. In the paper, that is the log-odds of the ID prompts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..support import Texts
from .term import Term


@dataclass(frozen=True)
class PromptOdds(Term):
    def evidence(self, features: Tensor, texts: Texts, present: Tensor | None = None) -> Tensor:
        logits, classes = texts.logits(features, texts.prompts), len(texts.names)
        id_logits = logits[:, :classes] if present is None else logits[:, :classes].masked_fill(~present, -torch.inf)
        return texts.method.score(id_logits, logits[:, classes:], texts.scale)[:, None]
