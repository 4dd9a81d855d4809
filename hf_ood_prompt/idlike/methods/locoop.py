"""LoCoOp (Miyai et al., NeurIPS 2023). With p the softmax of a patch's logits, and a patch being background when its
photo's class is not among its top k:

L = CoOp's - lambda_background * the mean entropy of the background patches' p

The score is GL-MCM on the learned prompts.
"""

from typing import Any

from torch import Tensor

from ...detection.scores import global_local_mcm
from .base import LossTerms
from .coop import ARGUMENTS, FIRST_EPOCH_RATE, CoOp

TOP_SHARE = 0.2


def top_k_of(asked: int | None, classes: int) -> int:
    return asked or max(1, round(TOP_SHARE * classes))


class LoCoOp(CoOp):
    def loss(self, outputs: Any, batch: dict[str, Tensor], args: Any) -> LossTerms:
        logits = batch["scale"] * batch["patch_embeds"] @ outputs.prompt_embeds.T  # [N, P, K]
        top = logits.topk(top_k_of(args.background_top_k, logits.shape[-1])).indices
        is_background = (top != batch["labels"][:, None, None]).all(-1)
        entropy = -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1)
        mean = (entropy * is_background).sum() / is_background.sum().clamp(min=1)
        return super().loss(outputs, batch, args) | {"loss_background": (args.lambda_background, -mean)}

    def patch_score(self, cosines: Tensor) -> Tensor:
        return global_local_mcm(cosines)


LOCOOP = LoCoOp(
    crops=50, needs_patches=True, arguments=ARGUMENTS | {"lambda_background": 0.25}, first_epoch_rate=FIRST_EPOCH_RATE
)
