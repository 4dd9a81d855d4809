"""The trainer's settings."""

import copy
from dataclasses import dataclass
from typing import Self

from transformers import TrainingArguments

from ..errors import InputError, check_choice, check_range
from ..mining.miner import MAX_CROPS, check_mining_settings
from ..training.arguments import MAX_COUNT, DetectorTrainingArguments
from .losses import OUT_LOSSES
from .methods.base import PromptMethod

# Where a recipe names no learning rate, it is this share of the token embeddings' standard deviation.
RELATIVE_LEARNING_RATE = 0.2
ECONOMICAL_STEPS = 2
LOSS_SETTINGS = ("out_loss", "lambda_out", "lambda_div", "background_top_k", "lambda_background")
FALLBACKS = {"weight_decay": 0.01, "lr_scheduler_type": "constant", "optim": TrainingArguments.optim}


@dataclass
class IDLikeTrainingArguments(DetectorTrainingArguments):
    """`TrainingArguments`, and the following. What is left as None comes from the recipe of the model's config.

    Args:
        shots: Photos of each class to train on; the rest set the threshold. With None, all are learned but for a
            fifth of each class, up to about 200 in all; where that fifth is too few for a guarantee, all are learned.
        crops: M, the random crops of each shot. With 0, the quick way, no prompts are learned.
        keep: Q, how many of them become ID samples, and how many outliers.
        out_loss: "eq4" or "eq5", the paper's two forms of the loss on outliers.
        lambda_out: The weight of that loss.
        lambda_div: The weight of the loss that keeps the OOD prompts apart.
        background_top_k: In LoCoOp, a patch is background if its photo's class is not among this many best classes of
            the patch. By default a fifth of the classes.
        lambda_background: The weight of LoCoOp's loss on those patches. By default 0.25.
        per_device_train_batch_size: Photos in a step, each with its 2Q crops. Several processes share out the prompts
            to encode, not the photos, so it is also the size of the whole step.
        tpr: The share of known photos that the threshold accepts.
        skip_unreadable: Count and skip corrupt images, instead of stopping.
        words: How many of the class names' neighbours in WordNet to try as look-alike words; 0 for none. By default 16
            a class, from 120 to 2,400.
        economical: Train as `fit` does: with fewer crops and steps, and with none, nor look-alike words, where the
            class names get no weight. It gives way to whatever asks for steps, such as `max_steps` or `eval_strategy`.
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
    weight_decay: float | None = None
    lr_scheduler_type: str | None = None
    optim: str | None = None
    ddp_find_unused_parameters: bool | None = False

    words: int | None = None
    economical: bool = False
    background_top_k: int | None = None
    lambda_background: float | None = None

    def __post_init__(self) -> None:
        # The parent needs these now, and a recipe may still replace them.
        self._left_open = [name for name in FALLBACKS if getattr(self, name) is None]
        self.__dict__.update({name: FALLBACKS[name] for name in self._left_open})
        super().__post_init__()
        self._check_counts("shots", "background_top_k")
        self._check_weights("lambda_out", "lambda_div", "lambda_background")
        if self.words is not None:
            check_range("words", self.words, 0, MAX_COUNT)
        if self.out_loss is not None:
            check_choice("out_loss", self.out_loss, OUT_LOSSES)

    def mining_settings(self, recipe: PromptMethod) -> tuple[int, int]:
        """(M, Q). Where only one is given, the other keeps the recipe's ratio.

        Args:
            recipe: Fills in what is left out.

        Returns:
            `crops` and `keep`.

        Raises:
            InputError: They contradict each other.
        """
        if self.crops == 0 and not self.keep and not recipe.decides_alone:
            return 0, 0
        if self.crops == 0:
            raise InputError("crops=0 learns no prompts, which contradicts keep and every recipe but the default.")
        if not recipe.keep:
            if self.keep is not None:
                raise InputError("This recipe mines no crops, so it has no use for keep.")
            check_range("crops", crops := self.crops or recipe.crops, 1, MAX_CROPS)
            return crops, 0
        ratio = recipe.crops_a_kept
        if self.keep is not None:
            check_range("keep", self.keep, 1, MAX_CROPS // (ratio if self.crops is None else 2))
        crops = self.crops if self.crops is not None else max(recipe.crops, ratio * (self.keep or 0))
        keep = self.keep if self.keep is not None else max(1, crops // ratio)
        check_mining_settings(crops, keep, self.seed)
        return crops, keep

    def _chosen_loss_settings(self) -> list[str]:
        return [name for name in LOSS_SETTINGS if getattr(self, name) != getattr(IDLikeTrainingArguments, name)]

    def _check_top_k(self, classes: int) -> None:
        if self.background_top_k is not None and self.background_top_k >= classes:
            raise InputError(
                f"With background_top_k={self.background_top_k} and {classes} classes, no patch would be background. "
                "Give a number under that of the classes."
            )

    def _asks_for_steps(self) -> bool:
        lengths = (self.num_train_epochs, self.per_device_train_batch_size)
        if any(each is not None for each in (*lengths, self.learning_rate, self.out_loss)):
            return True
        if self.crops or self.keep or self.max_steps >= 0 or self.resume_from_checkpoint:
            return True
        has_own_loss = (self.lambda_out, self.lambda_div) != (type(self).lambda_out, type(self).lambda_div)
        has_own_optimiser = len(self._left_open) < len(FALLBACKS)
        return has_own_loss or has_own_optimiser or self.eval_strategy != "no"

    def resolved(self, recipe: PromptMethod, token_std: float) -> Self:
        """A copy with nothing left to the recipe.

        Args:
            recipe: Fills in what is left out.
            token_std: The spread of the backbone's tokens, which sets the learning rate.

        Returns:
            The copy.
        """
        args = copy.copy(self)
        args.crops, args.keep = self.mining_settings(recipe)
        if self.words and recipe.decides_alone:
            raise InputError("Only the default recipe mines words. Leave words out.")
        of_outliers = (self.out_loss, self.lambda_out, self.lambda_div)
        if not recipe.keep and of_outliers != (None, type(self).lambda_out, type(self).lambda_div):
            raise InputError("This recipe mines no outliers, so it has no use for out_loss, lambda_out or lambda_div.")
        if not recipe.regularises_background and (self.background_top_k, self.lambda_background) != (None, None):
            raise InputError("Only the locoop recipe has a use for background_top_k and lambda_background.")
        args.words = 0 if recipe.decides_alone else self.words
        args.economical = self.economical and not recipe.decides_alone and not self._asks_for_steps()
        if args.economical:
            args.max_steps = ECONOMICAL_STEPS
        elif self.num_train_epochs is None and self.max_steps < 0 and recipe.steps:
            args.max_steps = recipe.steps
        defaults = {"learning_rate": RELATIVE_LEARNING_RATE * token_std, "num_train_epochs": 1}
        defaults |= {"per_device_train_batch_size": 32, **recipe.arguments}
        if "optim" not in self._left_open:
            defaults.pop("optim_args", None)  # They are those of the recipe's own optimiser.
        for name, value in defaults.items():
            if getattr(self, name) is None or (name in self._left_open and getattr(self, name) == FALLBACKS[name]):
                setattr(args, name, value)
        return args
