"""ODIN (Liang et al., ICLR 2018), for any differentiable classifier f:

S(x)  = softmax(f(x) / T),  c = argmax f(x)
x2    = x + eps * sign(grad_x log S_c(x))       in [0, 1] pixel units, not clamped
score = max S(x2)
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..images.decoding import ImageSource
from ..progress import progress_bar
from .scores import max_softmax

TEMPERATURES = (1.0, 10.0, 100.0, 1000.0)
EPSILONS = (0.0, 0.0005, 0.001, 0.002, 0.0035, 0.005)
# Torch's precision is one setting for the whole process, so one thread must not restore it under another.
_PRECISION = threading.RLock()


@contextmanager
def true_float32() -> Iterator[None]:
    """Without TF32, cuDNN's default, whose 10 bits round ODIN's step and flip the signs of small gradients."""
    backends: Any = torch.backends
    kinds = (
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.cudnn.rnn,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    )
    with _PRECISION:
        # Not `allow_tf32`: reading that raises once a program has used these settings.
        reduced = [(kind, kind.fp32_precision) for kind in kinds if kind.fp32_precision not in ("ieee", "none")]
        try:
            for kind, _ in reduced:
                kind.fp32_precision = "ieee"
            yield
        finally:
            for kind, precision in reduced:
                kind.fp32_precision = precision


@dataclass(frozen=True)
class OdinSettings:
    """ODIN's temperature, and its step in [0, 1] pixel units."""

    temperature: float = 1000.0
    epsilon: float = 0.0014

    def __post_init__(self) -> None:
        if not (self.temperature > 0 and 0 <= self.epsilon <= 1):
            raise InputError(f"ODIN needs a positive temperature and an epsilon from 0 to 1, not {self}.")


@dataclass
class OdinScorer:
    logits: Callable[[Tensor], Tensor]
    """Of normalised pixels [N, 3, H, W], in float32: the step is finer than half precision can tell."""
    pixels: Callable[[ImageSource], Tensor]
    """[1, 3, H, W]"""
    image_processor: Any

    def score_pixels(self, pixels: Tensor, temperatures: Sequence[float], epsilons: Sequence[float]) -> Tensor:
        """[N, temperatures, epsilons], in float64. At each temperature, one gradient serves every step."""
        processor = self.image_processor
        std = torch.tensor(processor.image_std if getattr(processor, "do_normalize", False) else 1.0).reshape(-1, 1, 1)
        scores = []
        with torch.inference_mode(False), torch.enable_grad(), true_float32():
            pixels = pixels.clone().requires_grad_(any(epsilons))
            logits = self.logits(pixels).double()
            for temperature in temperatures:
                if any(epsilons):
                    confidence = _log_odds_of_best(logits / temperature).sum()
                    (gradient,) = torch.autograd.grad(confidence, pixels, retain_graph=True)
                with torch.no_grad():
                    for epsilon in epsilons:
                        stepped = self.logits(pixels + epsilon * gradient.sign() / std) if epsilon else logits
                        scores.append(max_softmax(stepped, temperature).cpu())
        return torch.stack(scores, dim=1).unflatten(1, (len(temperatures), len(epsilons)))

    def score(self, sources: Sequence[ImageSource], settings: OdinSettings) -> Tensor:
        """[N]"""
        return self._score_grid(sources, [settings.temperature], [settings.epsilon]).flatten()

    def _score_grid(
        self, sources: Sequence[ImageSource], temperatures: Sequence[float], epsilons: Sequence[float]
    ) -> Tensor:
        scores = [torch.zeros(0, len(temperatures), len(epsilons), dtype=torch.float64)]
        with progress_bar("ODIN", len(sources), "image", hidden=len(sources) < 2) as bar:
            for source in sources:
                scores.append(self.score_pixels(self.pixels(source), temperatures, epsilons))
                bar.update()
        return torch.cat(scores)

    def search(
        self,
        id_sources: Sequence[ImageSource],
        ood_sources: Sequence[ImageSource],
        temperatures: Iterable[float],
        epsilons: Iterable[float],
    ) -> OdinSettings:
        """The settings with the lowest FPR95. Ties go to the higher AUROC, then to the first."""
        from ..metrics import auroc, fpr_at_tpr

        temperatures, epsilons = list(temperatures), list(epsilons)
        grid = [OdinSettings(*pair) for pair in product(temperatures, epsilons)]
        if not grid:
            raise InputError("Give at least one temperature and one epsilon to search over.")
        known, unknown = (
            self._score_grid(set_, temperatures, epsilons).flatten(1).T for set_ in (id_sources, ood_sources)
        )
        merits = [(fpr_at_tpr(*pair), -auroc(*pair)) for pair in zip(known, unknown, strict=True)]
        return grid[merits.index(min(merits))]


def _log_odds_of_best(logits: Tensor) -> Tensor:
    """Rises with log S_c, so its gradient has the same sign; but it does not underflow where S_c is nearly 1."""
    if logits.shape[-1] == 1:
        return 0 * logits[:, 0]
    best = logits.max(-1, keepdim=True)
    return best.values[:, 0] - logits.scatter(-1, best.indices, -torch.inf).logsumexp(-1)
