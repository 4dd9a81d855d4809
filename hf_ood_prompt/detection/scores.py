"""Scores of [N, classes] logits or cosines. They are float64, since confident images tie in float32."""

from torch import Tensor


def log_odds(id_logits: Tensor, ood_logits: Tensor) -> Tensor:
    """log A - log B: the log-odds of S(x) = A / (A + B) (Bai et al., CVPR 2024), which itself rounds to 1."""
    return energy(id_logits) - energy(ood_logits)


def max_softmax(logits: Tensor, temperature: float = 1.0) -> Tensor:
    """MSP. On raw cosines to hand-written prompts it is MCM."""
    return (logits.double() / temperature).softmax(-1).amax(-1)


def max_logit(logits: Tensor) -> Tensor:
    return logits.double().amax(-1)


def energy(logits: Tensor) -> Tensor:
    return logits.double().logsumexp(-1)


def logit_gap(logits: Tensor) -> Tensor:
    """The top logit minus the mean of the others; 0 for a single class."""
    top = max_logit(logits)
    return (top[:, None] - logits.double()).sum(-1) / max(1, logits.shape[-1] - 1)


def neg_label(class_cosines: Tensor, word_cosines: Tensor, temperature: float = 0.01) -> Tensor:
    """NegLabel (Jiang et al., ICLR 2024) with one group of words: the log-odds of the classes' share of the softmax."""
    return log_odds(class_cosines / temperature, word_cosines / temperature)


def global_local_mcm(cosines: Tensor) -> Tensor:
    """GL-MCM (Miyai et al., 2023), of one image's cosines [1 + patches, classes]: its own MCM plus its best patch's."""
    best = max_softmax(cosines)
    return best[0] + best[1:].max()
