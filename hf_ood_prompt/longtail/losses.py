"""The terms of COCL, and outlier exposure. Each averages over its own samples, and is 0 where it has none."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

HEAD, MIDDLE, TAIL = range(3)
GROUP_NAMES = ("head", "middle", "tail")


def class_groups(counts: list[int], names: list[str]) -> list[int]:
    """By falling count, then by name: the first 40% of classes are head, the last 40% tail."""
    order = sorted(range(len(names)), key=lambda k: (-counts[k], names[k]))
    groups = [MIDDLE] * len(names)
    for rank, k in enumerate(order):
        groups[k] = HEAD if rank < round(0.4 * len(names)) else TAIL if rank >= round(0.6 * len(names)) else MIDDLE
    return groups


def outlier_class_loss(outlier_logits: Tensor) -> Tensor:
    """Cross-entropy of outliers [O, k + 1] towards the last class."""
    last = torch.full((len(outlier_logits),), outlier_logits.shape[1] - 1, device=outlier_logits.device)
    return cross_entropy(outlier_logits, last)


def outlier_exposure_loss(outlier_logits: Tensor) -> Tensor:
    """Cross-entropy of outliers [O, k] towards the uniform distribution."""
    return -outlier_logits.log_softmax(-1).mean()


def tail_loss(
    features: Tensor, own_prototype: Tensor, prototypes: Tensor, outliers: Tensor, temperature: float
) -> Tensor:
    """-log(e(z, m_y) / (sum over prototypes of e(z, m) + sum over outliers of e(z, z_o))), e = exp(cosine / t)."""
    if not len(features):
        return features.sum()
    cosines = normalize(features, dim=-1) @ normalize(torch.cat([prototypes, outliers]), dim=-1).T
    return cross_entropy(cosines / temperature, own_prototype)


def head_loss(outliers: Tensor, head_samples: Tensor, margin: float) -> Tensor:
    """max(0, distance to the farthest outlier - distance to the head sample in the same row + margin)."""
    if not len(head_samples):
        return head_samples.sum()
    farthest = outliers[torch.cdist(outliers.detach(), outliers.detach()).argmax(-1)]
    return ((outliers - farthest).norm(dim=-1) - (outliers - head_samples).norm(dim=-1) + margin).relu().mean()


def calibrated(logits: Tensor, counts: Tensor, tau: float) -> Tensor:
    """f(x) - tau * log n, with n each class's share of the photos, and 1 for the outlier class where there is one."""
    log_prior = (counts / counts.sum()).log()
    return logits - tau * torch.nn.functional.pad(log_prior, (0, logits.shape[-1] - len(counts)))
