"""What a prompt-learning method is: its prompts, its batch, its loss and its score."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ...fewshot.support import PromptScores
from ..outputs import IDLikeOutput

if TYPE_CHECKING:
    from ...training.arguments import DetectorTrainingArguments
    from ..data import IDLikeData

LossTerms = dict[str, tuple[float, Tensor]]


@dataclass(frozen=True, kw_only=True)
class PromptMethod(PromptScores, ABC):
    """Subclass this, and name an instance with `register_method`. The fields are defaults that any run may override.

    Attributes:
        backbone: A Hub id.
        context_init: "text" or "random".
        init_std: The spread of random tokens. With None, that of the backbone's own.
        num_ood_prompts: With 0, the method has none.
        crops: Random crops of each shot.
        keep: How many of them are mined as ID samples, and as outliers. With 0, all are plain views of their photo.
        crops_a_kept: The ratio of those two, where a run gives only one.
        needs_patches: Whether `batch` also holds `patch_embeds`.
        arguments: Defaults for fields of `IDLikeTrainingArguments`, by name.
        steps: The length of a run, in place of epochs.
        first_epoch_rate: A constant learning rate for a first epoch, before the recipe's own schedule.
        decides_alone: Whether `score` is the whole default score, and not one term beside the shots and the names.
    """

    backbone: str = "openai/clip-vit-base-patch16"
    context_init: str = "random"
    init_std: float | None = 0.02
    num_ood_prompts: int = 0
    crops: int
    keep: int = 0
    crops_a_kept: int = 1
    needs_patches: bool = False
    arguments: Mapping[str, Any] = field(default_factory=dict)
    steps: int | None = None
    first_epoch_rate: float | None = None
    decides_alone: bool = True

    @property
    def regularises_background(self) -> bool:
        return "lambda_background" in self.arguments

    def batch(self, data: "IDLikeData", rows: list[int], epoch: int) -> dict[str, Tensor]:
        """What one step sees. By default, another random crop of each shot in each epoch.

        Args:
            data: The shots and their crops, as an `IDLikeData`.
            rows: The shots of this step.
            epoch: From 0.

        Returns:
            `id_embeds` [N, D] and their `labels`; and any others, such as `outlier_embeds` or `patch_embeds` [N, P, D].
        """
        return data.views(rows, epoch)

    @abstractmethod
    def loss(self, outputs: IDLikeOutput, batch: dict[str, Tensor], args: "DetectorTrainingArguments") -> LossTerms:
        """The terms to minimise.

        Args:
            outputs: The `logits` [N, K + C] of `id_embeds` and then of any `outlier_embeds`, and the `prompt_embeds`.
            batch: What `batch` gave, with `num_classes`, the backbone's `scale` and any mined words' `word_logits`.
            args: The run's `IDLikeTrainingArguments`.

        Returns:
            The weight and the value of each term, by the name that it is logged under.
        """
