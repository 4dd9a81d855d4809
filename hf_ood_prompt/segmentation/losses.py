"""The losses of adaptation. All take log-probabilities [N, B + novel, H, W]; the last base class is background."""

import torch
from torch import Tensor


def balancing_weights(counts: Tensor, power: float) -> Tensor:
    """For each class, its pixel count to the power of -`power`, scaled so that the mean pixel weighs 1."""
    counts = counts.cpu()  # MPS has no float64.
    weights = counts.clamp(min=1).double() ** -power
    return (weights * counts.sum() / (weights * counts).sum()).float()


def support_loss(log_p: Tensor, targets: Tensor, base: int, weights: Tensor) -> Tensor:
    """The sum over pixels of -w_y log p_y where y is novel, and else of -w_y log(sum of p over base classes).

    `targets` [N, H, W] index the logits; -1 is ignored. The caller divides by the number of valid pixels.
    """
    own = log_p.gather(1, targets.clamp(min=0)[:, None])[:, 0]
    any_base = log_p[:, :base].logsumexp(1)
    return -(torch.where(targets >= base, own, any_base) * weights[targets] * (targets >= 0)).sum()


def retention_loss(log_p: Tensor, targets: Tensor, log_p_old: Tensor) -> Tensor:
    """The sum, over the support's valid pixels that are not novel, of the cross-entropy from p_old to q."""
    base = log_p_old.shape[1]
    return -((log_p_old.exp() * _log_q(log_p, base)).sum(1) * ((targets >= 0) & (targets < base))).sum()


def entropy_loss(log_p: Tensor) -> Tensor:
    return -(log_p.exp() * log_p).sum(1).mean()


def log_proportions(log_p: Tensor) -> Tensor:
    """[N, classes]: the log of the mean of p over pixels."""
    return log_p.flatten(2).logsumexp(2).log_softmax(1)


def proportion_loss(log_p: Tensor, log_prior: Tensor) -> Tensor:
    """KL(mean of p over pixels || prior)"""
    log_shares = log_proportions(log_p)
    return (log_shares.exp() * (log_shares - log_prior)).sum(1).mean()


def distillation_loss(log_p: Tensor, log_p_old: Tensor) -> Tensor:
    """The mean over pixels of KL(q || p_old)"""
    log_q = _log_q(log_p, log_p_old.shape[1])
    return (log_q.exp() * (log_q - log_p_old)).sum(1).mean()


def _log_q(log_p: Tensor, base: int) -> Tensor:
    """q is p with all novel probability added to the background."""
    return torch.cat([log_p[:, : base - 1], log_p[:, base - 1 :].logsumexp(1, keepdim=True)], 1)
