"""The settings of long-tail training."""

from dataclasses import dataclass

from .. import defaults
from ..errors import InputError
from ..mining.miner import check_mining_settings
from ..training.arguments import DetectorTrainingArguments


@dataclass
class LongTailTrainingArguments(DetectorTrainingArguments):
    """`TrainingArguments`, and the following. A weight of 0 turns its term off.

    Args:
        gamma: The weight of the outlier class's loss, where the model has that class.
        alpha: The weight of the tail-prototype loss.
        beta: The weight of the head margin loss.
        outlier_exposure: The weight of the baseline's loss, usually 0.5. It needs a model without the outlier class.
        temperature: Of the tail-prototype loss.
        margin: Of the head margin loss.
        outlier_batch_size: Outliers in a step.
        crops: Where no outliers are given, the random crops of up to 4 photos of each class.
        keep: How many of them, those least like the class's text, become outliers.
        warm_start: Start an untrained classifier from the class names and mean photos, and not at random.
        tpr: The share of known photos that the threshold accepts.
        skip_unreadable: Count and skip corrupt images, instead of stopping.
        encode_batch_size: Images in one pass of the vision tower.
    """

    gamma: float = 0.05
    alpha: float = 0.05
    beta: float = 0.1
    outlier_exposure: float = 0.0
    temperature: float = 0.035
    margin: float = 1.0
    outlier_batch_size: int = 256
    crops: int = 8
    keep: int = 2
    warm_start: bool = True

    # Other defaults than the parent's.
    learning_rate: float = 1e-3
    num_train_epochs: float = defaults.LONGTAIL_EPOCHS
    per_device_train_batch_size: int = 128
    weight_decay: float = 5e-4
    lr_scheduler_type: str = "cosine"
    ddp_find_unused_parameters: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_counts("outlier_batch_size")
        self._check_weights("gamma", "alpha", "beta", "outlier_exposure", "margin")
        check_mining_settings(self.crops, self.keep, self.seed)
        if not self.optim.startswith("adamw_torch"):
            raise InputError(
                "This trainer uses Adam, as COCL does. For another, pass it to the trainer as optimizers=."
            )
        if not self.temperature > 0:
            raise InputError(f"temperature must be positive, not {self.temperature}.")
