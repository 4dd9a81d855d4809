"""Whether a model in memory is just what its weights and its config say, so that `VisionTower` may stand in for it."""

from typing import Any

import torch
from torch import nn

from .layer_outputs import is_recorder
from .linear import ACTIVATIONS

HOMES = (
    "torch.nn.modules.",
    "transformers.activations",
    "transformers.models.clip.",
    "transformers.models.siglip.",
)


def is_stock(model: Any) -> bool:
    """Not so with a LoRA, quantized layers, hooks, dropout, or weights in half precision."""
    config = model.config.vision_config
    if config.hidden_act not in ACTIVATIONS or (model.training and config.attention_dropout):
        return False
    towers = [model.vision_model, *filter(None, [getattr(model, "visual_projection", None)])]
    is_float32 = all(weight.dtype == torch.float32 for tower in towers for weight in tower.parameters())
    return is_float32 and all(_is_untouched(module) for tower in towers for module in tower.modules())


def _is_untouched(module: nn.Module) -> bool:
    has_hooks = bool(module._forward_pre_hooks) or not all(map(is_recorder, module._forward_hooks.values()))
    is_patched = "forward" in vars(module) and type(module).__module__ != "transformers.activations"
    return type(module).__module__.startswith(HOMES) and not has_hooks and not is_patched
