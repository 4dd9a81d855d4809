"""The trainer's settings."""

import copy
from dataclasses import dataclass
from typing import Self

from transformers import TrainingArguments

from ..backbones.precision import best_device
from ..detection.thresholds import check_tpr
from ..errors import InputError, check_choice, check_range
from ..mining.miner import check_mining_settings
from .losses import OUT_LOSSES
from .recipes import RELATIVE_LEARNING_RATE, Recipe

LOWER_IS_BETTER = ("fpr_at_tpr", "detection_error")
MAX_SHOTS = 100_000


@dataclass
class IDLikeTrainingArguments(TrainingArguments):
    """`TrainingArguments`, and the following. What is left as None comes from the recipe of the model's config.

    Args:
        shots: Photos of each class to train on; the rest set the threshold. With None, a fifth of each class is held
            out, and up to 16 of the rest are the shots.
        crops: M, the random crops of each shot.
        keep: Q, how many of them become ID samples, and how many outliers.
        out_loss: "eq4" or "eq5", the paper's two forms of the loss on outliers.
        lambda_out: The weight of that loss.
        lambda_div: The weight of the loss that keeps the OOD prompts apart.
        tpr: The share of known photos that the threshold accepts.
        skip_unreadable: Count and skip corrupt images, instead of stopping.
        encode_batch_size: Images in one pass of the vision tower. It changes speed and memory, not results.
        per_device_train_batch_size: Photos in a step, each with its 2Q crops. Several processes share out the prompts
            to encode, not the photos, so it is also the size of the whole step.
    """

    shots: int | None = None
    crops: int | None = None
    keep: int | None = None
    out_loss: str | None = None
    lambda_out: float = 0.3
    lambda_div: float = 0.2
    tpr: float = 0.95
    skip_unreadable: bool = False
    encode_batch_size: int | None = None

    # Other defaults than the parent's.
    learning_rate: float | None = None
    num_train_epochs: float | None = None
    per_device_train_batch_size: int | None = None
    seed: int = 0
    use_cpu: bool = False
    weight_decay: float = 0.01
    lr_scheduler_type: str = "constant"
    max_grad_norm: float = 0.0
    logging_steps: float = 0.1
    save_steps: float = 0.1
    save_total_limit: int | None = 2
    ddp_find_unused_parameters: bool | None = False

    def __post_init__(self) -> None:
        if self.greater_is_better is None and (self.metric_for_best_model or "").endswith(LOWER_IS_BETTER):
            self.greater_is_better = False
        # Otherwise several CPU processes would each train alone, all believing that they are the first.
        self.use_cpu = self.use_cpu or best_device().type == "cpu"
        super().__post_init__()
        check_tpr(self.tpr)
        for name in ("shots", "encode_batch_size", "per_device_train_batch_size"):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), 1, MAX_SHOTS)
        if self.out_loss is not None:
            check_choice("out_loss", self.out_loss, OUT_LOSSES)
        for name in ("lambda_out", "lambda_div", "learning_rate", "num_train_epochs"):
            if not (getattr(self, name) or 0) >= 0:
                raise InputError(f"{name} must not be negative, and is {getattr(self, name)}.")
        if self.num_train_epochs == 0 or self.max_steps == 0:
            raise InputError("The prompts are always trained: give at least one step or epoch.")

    @property
    def n_gpu(self) -> int:
        """Never DataParallel, which would encode every prompt on every GPU. Use `accelerate launch` for several."""
        return min(super().n_gpu, 1)

    def mining_settings(self, recipe: Recipe) -> tuple[int, int]:
        """(M, Q). Where only one is given, the other keeps the recipe's ratio."""
        ratio = recipe.crops // recipe.keep
        crops = self.crops if self.crops is not None else max(recipe.crops, ratio * (self.keep or 0))
        keep = self.keep if self.keep is not None else max(1, crops // ratio)
        check_mining_settings(crops, keep, self.seed)
        return crops, keep

    def resolved(self, recipe: Recipe, token_std: float) -> Self:
        """A copy with nothing left to the recipe."""
        args = copy.copy(self)
        args.crops, args.keep = self.mining_settings(recipe)
        args.out_loss = self.out_loss or recipe.out_loss
        args.per_device_train_batch_size = self.per_device_train_batch_size or recipe.photos_per_step
        if self.learning_rate is None:
            args.learning_rate = recipe.learning_rate or RELATIVE_LEARNING_RATE * token_std
        if self.num_train_epochs is None:
            args.num_train_epochs = recipe.epochs or 1
            if self.max_steps < 0 and recipe.steps:
                args.max_steps = recipe.steps
        return args
