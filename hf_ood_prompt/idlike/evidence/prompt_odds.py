"""The paper's score, for all classes alike: the log-odds of the ID prompts against the OOD prompts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...detection.scores import log_odds
from .term import Material, Term


@dataclass
class PromptOdds(Term):
    def evidence(self, features: Tensor, material: Material, present: Tensor | None = None) -> Tensor:
        logits, classes = material.logits(features, material.prompts), len(material.names)
        id_logits = logits[:, :classes] if present is None else logits[:, :classes].masked_fill(~present, -torch.inf)
        return log_odds(id_logits, logits[:, classes:])[:, None]
