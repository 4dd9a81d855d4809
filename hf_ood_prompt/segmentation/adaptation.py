"""Tuning the novel head: on the support, and then, where asked, on one query photo as well."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..progress import progress_bar
from . import losses
from .config import SegmenterConfig
from .decoder import Decoder, Scene
from .map_fusion import FusedMaps
from .novel import NovelHead
from .support import Support

STEPS, WARM_UP_STEPS = 100, 40
LEARNING_RATE, WEIGHT_DECAY = 5e-3, 0.05
# In the default recipe, for all but the semantic head. Faster, the prompts learn the support by heart.
PROMPT_RATE = 1e-3
SUPPORT_WEIGHT, DISTILLATION_WEIGHT = 100, 25
BALANCE = 0.5


class _Batch(NamedTuple):
    scene: Scene
    targets: Tensor
    log_p_old: Tensor


class Tuner:
    def __init__(self, config: SegmenterConfig, decoder: Decoder, support: Support, shots: int) -> None:
        self.decoder, self.base, self.paper = decoder, len(config.base) + 1, config.recipe == "paper"
        like, self.batches = decoder.prompts, []
        with torch.no_grad():
            for maps, targets in zip(support.maps, support.targets, strict=True):
                scene = decoder.scene(FusedMaps._make(each.to(like) for each in maps))
                self.batches.append(_Batch(scene, targets.to(like.device).long(), decoder(scene).log_softmax(1)))
        counts = support.pixel_counts(len(config.output_ids))
        self.valid_pixels, self.weights = int(counts.sum()), torch.ones(len(counts), device=like.device)
        if self.paper:
            self.weights[: self.base] = 0.01 if shots == 1 else 0.15
        else:
            self.weights[self.base :] = losses.balancing_weights(counts[self.base :], BALANCE)

    def _steps(self, head: NovelHead, count: int, support_weight: float = 1) -> Iterator[int]:
        """Yields with the support's gradient in place, to which the caller may add, and then takes the step."""
        rates = [
            {"params": [weight], "lr": LEARNING_RATE if self.paper or name.startswith("semantic") else PROMPT_RATE}
            for name, weight in head.named_parameters()
        ]
        optimizer = torch.optim.AdamW(rates, weight_decay=WEIGHT_DECAY)
        for step in range(count):
            for scene, targets, log_p_old in self.batches:
                log_p = head(self.decoder, scene).log_softmax(1)
                loss = losses.support_loss(log_p, targets, self.base, self.weights)
                if not self.paper:
                    loss = loss + losses.retention_loss(log_p, targets, log_p_old)
                (support_weight * loss / self.valid_pixels).backward()
            yield step
            optimizer.step()
            optimizer.zero_grad()

    @torch.enable_grad()
    def fit(self, head: NovelHead) -> NovelHead:
        """Train `head` on the support, and return a copy of it from after the warm-up, where transduction starts."""
        with progress_bar("Adapting", STEPS, "step") as bar:
            for step in self._steps(head, STEPS):
                if step == WARM_UP_STEPS:
                    warmed_up = copy.deepcopy(head)
                bar.update()
        return warmed_up

    @torch.enable_grad()
    def transduce(self, warmed_up: NovelHead, query: Scene) -> NovelHead:
        """A copy, tuned for this one photo."""
        head = copy.deepcopy(warmed_up).to(self.decoder.prompts).requires_grad_()
        with torch.no_grad():
            log_p_old = self.decoder(query).log_softmax(1)
            log_prior = losses.log_proportions(head(self.decoder, query).log_softmax(1))
        for _ in self._steps(head, STEPS - WARM_UP_STEPS, SUPPORT_WEIGHT):
            log_p = head(self.decoder, query).log_softmax(1)
            unlabelled = losses.entropy_loss(log_p) + losses.proportion_loss(log_p, log_prior)
            (unlabelled + DISTILLATION_WEIGHT * losses.distillation_loss(log_p, log_p_old)).backward()
        return head
