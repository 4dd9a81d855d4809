"""What the model's `forward` gives, and a method's loss reads."""

from dataclasses import dataclass

from torch import Tensor
from transformers.utils import ModelOutput


@dataclass
class IDLikeOutput(ModelOutput):
    logits: Tensor | None = None  # [N, K + C]
    image_embeds: Tensor | None = None  # [N, D]
    prompt_embeds: Tensor | None = None  # [K + C, D]
