"""A score for each training photo, from a network that was trained like the model's but without that photo."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from accelerate.optimizer import AcceleratedOptimizer
from torch import Tensor
from torch.optim import Optimizer
from transformers import TrainerState, get_scheduler

from ..distributed import map_shares
from .head import LongTailHead
from .modeling import LongTailDetector
from .network import LongTailNetwork
from .objective import Examples, Objective

# These follow an evaluation, which the folds do not have. There, the rate stays constant.
SCHEDULES_BY_METRIC = ("reduce_lr_on_plateau", "greedy")


@dataclass
class CrossFitting:
    """Repeats a finished run, with its optimizer and number of steps, but with no logs, callbacks or checkpoints."""

    model: LongTailDetector
    untrained: LongTailNetwork
    objective: Objective
    optimizer: Optimizer
    state: TrainerState

    def scores(self, head: LongTailHead, examples: Examples, folds: Tensor) -> dict[str, Tensor]:
        """Each score, for the photos whose fold is not -1, in their order. Several processes share the folds."""
        null_prompt = self.model.backbone.embed_null_prompt()

        def of_fold(fold: int) -> dict[str, np.ndarray]:
            rest, start = examples.without(folds == fold), copy.deepcopy(self.untrained)
            if self.objective.args.warm_start:
                start.warm_start(head.zero_shot, null_prompt, rest.class_means(), head.scale)
            with torch.random.fork_rng(devices=[]), torch.enable_grad():
                torch.default_generator.manual_seed(self.objective.args.seed + fold)
                fitted = replace(head, network=self._trained(start, rest), counts=rest.labels.bincount().tolist())
            return {name: fitted.score(examples.embeddings[folds == fold], name).numpy() for name in head.scores()}

        parts = map_shares(lambda share: [of_fold(fold) for fold in share], int(folds.max()) + 1, distributed=True)
        places = folds[folds >= 0].argsort(stable=True).argsort()
        return {name: torch.from_numpy(np.concatenate([part[name] for part in parts]))[places] for name in parts[0]}

    def _trained(self, start: LongTailNetwork, examples: Examples) -> LongTailNetwork:
        args = self.objective.args
        network, optimizer = self._rewound(start)
        schedule = get_scheduler(
            "constant" if args.lr_scheduler_type in SCHEDULES_BY_METRIC else args.lr_scheduler_type,
            optimizer,
            args.get_warmup_steps(self.state.max_steps),
            self.state.max_steps,
            args.lr_scheduler_kwargs if isinstance(args.lr_scheduler_kwargs, dict) else None,
        )
        steps = (args.load_best_model_at_end and self.state.best_global_step) or self.state.global_step
        size = args.per_device_train_batch_size * args.gradient_accumulation_steps

        def forward(embeddings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            features, logits = network(embeddings)
            return features, logits, network.prototypes

        for rows in islice(_batches(len(examples.labels), size), steps):
            batch = {name: values.to(network.prototypes.device) for name, values in examples.batch(rows).items()}
            terms = self.objective.terms(forward, batch, examples)
            optimizer.zero_grad()
            torch.stack([weight * value for weight, value in terms.values()]).sum().backward()
            if args.max_grad_norm > 0:
                torch.nn.utils.clip_grad_norm_(network.parameters(), args.max_grad_norm)
            optimizer.step()
            schedule.step()
        return network.requires_grad_(False).cpu()

    def _rewound(self, start: LongTailNetwork) -> tuple[LongTailNetwork, Optimizer]:
        """Copies of the network and its optimizer, whichever kind that is, as before the first step."""
        optimizer = self.optimizer
        while isinstance(optimizer, AcceleratedOptimizer):
            optimizer = optimizer.optimizer
        network, optimizer = copy.deepcopy((self.model.network, optimizer))
        network.load_state_dict(start.state_dict())
        optimizer.state.clear()
        for group in optimizer.param_groups:
            group["lr"] = group.get("initial_lr", group["lr"])
        return network, optimizer


def _batches(count: int, size: int) -> Iterator[list[int]]:
    while True:
        yield from (rows.tolist() for rows in torch.randperm(count).split(size))
