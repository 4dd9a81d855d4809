"""ID-like prompt learning (Bai et al., CVPR 2024). The score is the log-odds of the ID prompts against the OOD prompts.

L = L_in + lambda_out * L_out + lambda_div * L_div, on the best and the worst crops of each shot
"""

from typing import Any

import torch
from torch import Tensor

from ...backbones.loading import DEFAULT_BACKBONE
from ..losses import diversity_loss, in_loss, out_loss
from .base import LossTerms, PromptMethod


class IDLike(PromptMethod):
    def batch(self, data: Any, rows: list[int], epoch: int) -> dict[str, Tensor]:
        return data.mined_crops(rows, with_whole_photos=not self.decides_alone)

    def loss(self, outputs: Any, batch: dict[str, Tensor], args: Any) -> LossTerms:
        # The mined words join the OOD prompts, so the class prompts must beat them on the shots.
        logits, count = torch.cat([outputs.logits, batch["word_logits"]], dim=1), len(batch["labels"])
        classes = int(batch["num_classes"])
        return {
            "loss_in": (1.0, in_loss(logits[:count], batch["labels"])),
            "loss_out": (args.lambda_out, out_loss(logits[count:], classes, args.out_loss)),
            "loss_div": (args.lambda_div, diversity_loss(outputs.prompt_embeds[classes:])),
        }


PAPER = IDLike(
    num_ood_prompts=100,
    crops=256,
    keep=32,
    crops_a_kept=8,
    arguments={"out_loss": "eq5", "learning_rate": 5e-3, "per_device_train_batch_size": 1, "num_train_epochs": 3},
)
DEFAULT = IDLike(
    backbone=DEFAULT_BACKBONE,
    context_init="text",
    init_std=None,
    num_ood_prompts=4,
    crops=2,
    keep=1,
    crops_a_kept=4,
    # A step costs one pass over all prompts however many photos it sees, so few large steps are the fast way.
    arguments={"out_loss": "eq4", "per_device_train_batch_size": 1024},
    steps=5,
    decides_alone=False,
)
