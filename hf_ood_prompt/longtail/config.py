"""The long-tail model's config."""

from dataclasses import dataclass, field

from ..data.labels import readable_names_of
from ..defaults import MAX_SEED
from ..errors import InputError, check_range
from ..hub.configs import ModelConfig

MAX_HIDDEN_SIZE = 8192


@dataclass
class LongTailConfig(ModelConfig):
    """A long-tail model's classes and parts.

    Args:
        class_names: The k classes, in the order of the logits.
        outlier_class: A k+1-th output for outliers, which gives the score. Without it, the score is MSP.
        tau: The strength of logit calibration, which lifts rare classes at inference; 0 turns it off.
        hidden_size: The width of the residual adapter.
        readable_names: What the text encoder reads for a class, by class name.
        init_seed: Of the network's first weights.
    """

    method = "longtail"

    outlier_class: bool = True
    tau: float = 1.0
    hidden_size: int = 128
    readable_names: dict[str, str] = field(default_factory=dict)
    init_seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.readable_names = readable_names_of(self.class_names, self.readable_names)
        check_range("hidden_size", self.hidden_size, 1, MAX_HIDDEN_SIZE)
        check_range("The seed", self.init_seed, 0, MAX_SEED)
        if not 0 <= self.tau < 100:
            raise InputError(f"tau must be 0 or a small positive number, not {self.tau!r}.")
        if len(self.class_names) < 2 and not self.outlier_class:
            raise InputError("Without the outlier class, the score compares classes, so it needs at least two.")
