"""LoCoOp (Miyai et al., NeurIPS 2023). With p the softmax of a patch's logits, and a patch being background when its
photo's class is not among its top fifth:

L = CoOp's - 0.25 * the mean entropy of the background patches' p        The score is GL-MCM on the learned prompts.
"""

from typing import Any

from torch import Tensor

from ...detection.scores import global_local_mcm
from .base import LossTerms
from .coop import ARGUMENTS, CoOp

ENTROPY_WEIGHT, TOP_SHARE = 0.25, 0.2


class LoCoOp(CoOp):
    def loss(self, outputs: Any, batch: dict[str, Tensor], args: Any) -> LossTerms:
        logits = batch["scale"] * batch["patch_embeds"] @ outputs.prompt_embeds.T  # [N, P, K]
        top = logits.topk(max(1, round(TOP_SHARE * logits.shape[-1]))).indices
        is_background = (top != batch["labels"][:, None, None]).all(-1)
        entropy = -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1)
        mean = (entropy * is_background).sum() / is_background.sum().clamp(min=1)
        return super().loss(outputs, batch, args) | {"loss_background": (ENTROPY_WEIGHT, -mean)}

    def patch_score(self, cosines: Tensor) -> Tensor:
        return global_local_mcm(cosines)


LOCOOP = LoCoOp(crops=50, needs_patches=True, arguments=ARGUMENTS)
