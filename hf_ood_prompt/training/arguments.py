"""The settings that the trainers share."""

from dataclasses import dataclass

from transformers import TrainingArguments

from .. import defaults
from ..backbones.precision import has_accelerator
from ..defaults import MAX_SEED
from ..detection.thresholds import check_tpr
from ..errors import InputError, check_range

LOWER_IS_BETTER = ("fpr_at_tpr", "detection_error")
MAX_COUNT = 100_000


@dataclass
class BaseTrainingArguments(TrainingArguments):
    skip_unreadable: bool = False

    # Other defaults than the parent's.
    seed: int = 0
    use_cpu: bool = False
    greater_is_better: bool | None = None
    max_grad_norm: float = 0.0
    logging_steps: float = 0.1
    save_steps: float = 0.1
    save_total_limit: int | None = 2

    def __post_init__(self) -> None:
        if self.greater_is_better is None and (self.metric_for_best_model or "").endswith(LOWER_IS_BETTER):
            self.greater_is_better = False
        # Otherwise several CPU processes would each train alone, all believing that they are the first.
        self.use_cpu = self.use_cpu or not has_accelerator()
        super().__post_init__()
        check_range("seed", self.seed, 0, MAX_SEED)
        self._check_counts("per_device_train_batch_size")
        self._check_weights("learning_rate", "num_train_epochs")
        if self.num_train_epochs == 0 or self.max_steps == 0:
            raise InputError("There would be no training: give at least one step or epoch.")

    def _check_counts(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), 1, MAX_COUNT)

    def _check_weights(self, *names: str) -> None:
        for name in names:
            if not 0 <= (getattr(self, name) or 0) < float("inf"):
                raise InputError(f"{name} must not be negative or infinite, and is {getattr(self, name)}.")

    @property
    def n_gpu(self) -> int:
        """Never DataParallel, which would repeat the work on every GPU. Use `accelerate launch` for several."""
        return min(super().n_gpu, 1)


@dataclass
class DetectorTrainingArguments(BaseTrainingArguments):
    tpr: float = defaults.TPR
    encode_batch_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_tpr(self.tpr)
        self._check_counts("encode_batch_size")
