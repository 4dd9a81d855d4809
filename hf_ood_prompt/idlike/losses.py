"""The three terms of ID-like prompt learning.

`logits` are [N, K + C]. With A the sum of exp over the K ID prompts, and B that over the C OOD prompts:
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

OUT_LOSSES = ("eq4", "eq5")
# Without a floor, eq. 5 has no lower bound.
EQ5_FLOOR = 1e-16


def in_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """-log(exp(s_y) / (A + B)), on ID crops."""
    return cross_entropy(logits, labels)


def out_loss(logits: Tensor, num_classes: int, form: str) -> Tensor:
    """On outliers: -log(B / (A + B)), the paper's eq. 4; or log(A / (A + B) + 1e-16), its eq. 5."""
    log_total = logits.logsumexp(-1)
    if form == "eq4":
        return (log_total - logits[:, num_classes:].logsumexp(-1)).mean()
    log_id_share = logits[:, :num_classes].logsumexp(-1) - log_total
    return torch.logaddexp(log_id_share, log_id_share.new_tensor(math.log(EQ5_FLOOR))).mean()


def diversity_loss(ood_embeddings: Tensor) -> Tensor:
    """The mean of max(0, cosine) over pairs of the [C, D] OOD prompt embeddings; 0 for a single one."""
    unit, count = normalize(ood_embeddings, dim=-1), len(ood_embeddings)
    return (unit @ unit.T).triu(diagonal=1).clamp(min=0).sum() / max(1, count * (count - 1) // 2)
