"""The trainer's settings."""

import copy
from dataclasses import dataclass
from typing import Self

from ..errors import InputError, check_choice, check_range
from ..mining.miner import MAX_CROPS, check_mining_settings
from ..training.arguments import MAX_COUNT, DetectorTrainingArguments
from .losses import OUT_LOSSES
from .recipes import RELATIVE_LEARNING_RATE, Recipe


@dataclass
class IDLikeTrainingArguments(DetectorTrainingArguments):
    """`TrainingArguments`, and the following. What is left as None comes from the recipe of the model's config.

    Args:
        shots: Photos of each class to train on; the rest set the threshold. With None, a fifth of each class is held
            out, and up to 16 of the rest are the shots; where that fifth is too few for a guarantee, all are shots.
        crops: M, the random crops of each shot. With 0, the quick way, no prompts are learned.
        keep: Q, how many of them become ID samples, and how many outliers.
        out_loss: "eq4" or "eq5", the paper's two forms of the loss on outliers.
        lambda_out: The weight of that loss.
        lambda_div: The weight of the loss that keeps the OOD prompts apart.
        per_device_train_batch_size: Photos in a step, each with its 2Q crops. Several processes share out the prompts
            to encode, not the photos, so it is also the size of the whole step.
        tpr: The share of known photos that the threshold accepts.
        skip_unreadable: Count and skip corrupt images, instead of stopping.
        words: How many of the class names' neighbours in WordNet to try as look-alike words; 0 for none. By default 24
            a class, from 120 to 2,400.
        encode_batch_size: Images in one pass of the vision tower. It changes speed and memory, not results.
    """

    shots: int | None = None
    crops: int | None = None
    keep: int | None = None
    out_loss: str | None = None
    lambda_out: float = 0.3
    lambda_div: float = 0.2

    # Other defaults than the parent's.
    learning_rate: float | None = None
    num_train_epochs: float | None = None
    per_device_train_batch_size: int | None = None
    weight_decay: float = 0.01
    lr_scheduler_type: str = "constant"
    ddp_find_unused_parameters: bool | None = False

    words: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_counts("shots")
        self._check_weights("lambda_out", "lambda_div")
        if self.words is not None:
            check_range("words", self.words, 0, MAX_COUNT)
        if self.out_loss is not None:
            check_choice("out_loss", self.out_loss, OUT_LOSSES)

    def mining_settings(self, recipe: Recipe) -> tuple[int, int]:
        """(M, Q). Where only one is given, the other keeps the recipe's ratio.

        Args:
            recipe: Fills in what is left out.

        Returns:
            `crops` and `keep`.

        Raises:
            InputError: They contradict each other.
        """
        if self.crops == 0 and not self.keep and recipe.mines_words:
            return 0, 0
        if self.crops == 0:
            raise InputError("crops=0 learns no prompts, which contradicts keep and the paper's recipe.")
        ratio = recipe.crops_a_kept
        if self.keep is not None:
            check_range("keep", self.keep, 1, MAX_CROPS // (ratio if self.crops is None else 2))
        crops = self.crops if self.crops is not None else max(recipe.crops, ratio * (self.keep or 0))
        keep = self.keep if self.keep is not None else max(1, crops // ratio)
        check_mining_settings(crops, keep, self.seed)
        return crops, keep

    def resolved(self, recipe: Recipe, token_std: float) -> Self:
        """A copy with nothing left to the recipe.

        Args:
            recipe: Fills in what is left out.
            token_std: The spread of the backbone's tokens, which sets the learning rate.

        Returns:
            The copy.
        """
        args = copy.copy(self)
        args.crops, args.keep = self.mining_settings(recipe)
        if self.words and not recipe.mines_words:
            raise InputError("The paper's recipe mines no words. Leave words out, or use the default recipe.")
        args.words = self.words if recipe.mines_words else 0
        args.out_loss = self.out_loss or recipe.out_loss
        args.per_device_train_batch_size = self.per_device_train_batch_size or recipe.photos_per_step
        if self.learning_rate is None:
            args.learning_rate = recipe.learning_rate or RELATIVE_LEARNING_RATE * token_std
        if self.num_train_epochs is None:
            args.num_train_epochs = recipe.epochs or 1
            if self.max_steps < 0 and recipe.steps:
                args.max_steps = recipe.steps
        return args
