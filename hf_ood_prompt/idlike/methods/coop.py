"""CoOp (Zhou et al., IJCV 2022): class prompts alone, by cross-entropy on random crops. The score is MCM on them."""

from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy

from ...detection.scores import max_softmax
from .base import LossTerms, PromptMethod

FIRST_EPOCH_RATE = 1e-5
ARGUMENTS = {
    "optim": "sgd",
    "optim_args": "momentum=0.9",
    "learning_rate": 2e-3,
    "weight_decay": 5e-4,
    "lr_scheduler_type": "cosine",
    "per_device_train_batch_size": 32,
    "num_train_epochs": 50,
}


class CoOp(PromptMethod):
    def loss(self, outputs: Any, batch: dict[str, Tensor], args: Any) -> LossTerms:
        return {"loss_in": (1.0, cross_entropy(outputs.logits, batch["labels"]))}

    def score(self, id_logits: Tensor, ood_logits: Tensor, scale: float) -> Tensor:
        return max_softmax(id_logits, temperature=scale)


COOP = CoOp(crops=50, arguments=ARGUMENTS, first_epoch_rate=FIRST_EPOCH_RATE)
