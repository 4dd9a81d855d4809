"""The PEFT method: learned tokens beside the text tower's vocabulary, which negative token ids select."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from peft import mapping
from peft.tuners.tuners_utils import BaseTuner, BaseTunerLayer
from torch import Tensor, nn

from ..backbones.base import Backbone
from ..backbones.loading import backbone_of, check_backbone
from ..errors import InputError, warn
from .config import RANDOM_CONTEXT_TOKENS, IDLikeConfig, IDLikePeftType


class SoftTokenEmbedding(nn.Module, BaseTunerLayer):
    """Wraps `token_embedding`. Id -1 is the first learned token, -2 the second; ordinary text is left as it is."""

    adapter_layer_names = ("idlike_id_context", "idlike_ood_context", "idlike_ood_words")
    active_adapters: list[str]

    def __init__(self, base_layer: nn.Embedding) -> None:
        super().__init__()
        self.base_layer = base_layer
        self.merged_adapters: list[str] = []
        self._disable_adapters = False
        for name in self.adapter_layer_names:
            setattr(self, name, nn.ParameterDict())

    def add_adapter(self, adapter_name: str, tokens: dict[str, Tensor]) -> None:
        for name, values in tokens.items():
            getattr(self, name)[adapter_name] = nn.Parameter(values.to(self.base_layer.weight.device))

    def learned_tokens(self, adapter_name: str | None = None) -> Tensor:
        """[tokens, width], by default of the active adapter."""
        if adapter_name is None:
            if self.disable_adapters or len(self.active_adapters) != 1:
                raise InputError("Learned tokens (negative ids) need exactly one active adapter.")
            adapter_name = self.active_adapters[0]
        return torch.cat([getattr(self, name)[adapter_name].flatten(0, 1) for name in self.adapter_layer_names])

    def forward(self, input_ids: Tensor) -> Tensor:
        is_learned = input_ids < 0
        words = self.base_layer(input_ids.clamp(min=0))
        if not is_learned.any():
            return words
        learned = nn.functional.embedding((-1 - input_ids).clamp(min=0), self.learned_tokens())
        return torch.where(is_learned[..., None], learned.to(words.dtype), words)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Casting the model to half precision leaves the learned tokens as they are, and with them the thresholds."""

        def without_rounding(tokens: Tensor) -> Tensor:
            changed = fn(tokens)
            return tokens.to(changed.device) if changed.dtype.itemsize < 4 else changed

        for module in self.children():
            module._apply(fn if module is self.base_layer else without_rounding)
        return self

    def merge(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("Learned prompts are inputs, and cannot be merged into the backbone's weights.")


class IDLikeTuner(BaseTuner):
    prefix = "idlike_"
    tuner_layer_cls = SoftTokenEmbedding

    def _create_and_replace(
        self, config: IDLikeConfig, adapter_name: str, target: Any, target_name: str, parent: nn.Module, **_: Any
    ) -> None:
        backbone = backbone_of(self.model)
        if config.inference_mode:
            check_backbone(config, backbone)
        tokens = initial_tokens(config, backbone)
        config.backbone_signature = backbone.signature()
        config.revision = config.revision or backbone.hub_options.get("revision")
        if not isinstance(target, SoftTokenEmbedding):
            target = SoftTokenEmbedding(target)
            setattr(parent, target_name, target)
        target.add_adapter(adapter_name, tokens)


def initial_tokens(config: IDLikeConfig, backbone: Backbone) -> dict[str, Tensor]:
    """float32 starting values. This also settles `config.num_context_tokens`."""
    words = _context_words(config, backbone)
    config.num_context_tokens = config.num_context_tokens or len(words) or RANDOM_CONTEXT_TOKENS
    if len(words) > config.num_context_tokens:
        raise InputError(
            f"context_text has {len(words)} tokens, which contradicts num_context_tokens={config.num_context_tokens}. "
            "Shorten the text, raise the number, or set context_init='random'."
        )
    if config.num_context_tokens + 2 > backbone.max_prompt_length:
        raise InputError(
            f"num_context_tokens={config.num_context_tokens} leaves no room for a name: the text encoder reads "
            f"{backbone.max_prompt_length} tokens."
        )
    generator = torch.Generator().manual_seed(config.init_seed or 0)
    std, width = config.init_std or backbone.token_std, backbone.token_table.shape[1]
    tokens = {
        name: std * torch.randn(*shape, width, generator=generator) for name, shape in config.token_shapes().items()
    }
    if words:
        for name in ("idlike_id_context", "idlike_ood_context"):
            tokens[name][:, -len(words) :] = backbone.token_table[words].detach().float().cpu()
    return tokens


def _context_words(config: IDLikeConfig, backbone: Backbone) -> list[int]:
    about_to_be_loaded = config.inference_mode and config.num_context_tokens is not None
    if config.context_init != "text" or about_to_be_loaded:
        return []
    if not backbone.can_tokenize:
        warn("The backbone was built in memory and has no tokenizer, so the contexts start at random, not as text.")
        return []
    return backbone.tokenize(config.context_text)


def class_prompt(context: list[int], text: str, backbone: Backbone) -> list[int]:
    prompt = context + backbone.tokenize_continuation(f"{text}.")
    backbone.check_fits(prompt, text)
    return prompt


def prompt_tokens(config: IDLikeConfig, backbone: Backbone) -> list[list[int]]:
    """The K + C prompts as token ids."""
    slots, first = [], 1
    for rows, length in config.token_shapes().values():
        slots.append((-np.arange(first, first + rows * length)).reshape(rows, length).tolist())
        first += rows * length
    id_contexts, ood_contexts, ood_words = slots
    texts = enumerate(config.class_texts)
    prompts = [class_prompt(id_contexts[index % len(id_contexts)], text, backbone) for index, text in texts]
    full_stop = backbone.tokenize(".")
    return prompts + [
        ood_contexts[index % len(ood_contexts)] + word + full_stop for index, word in enumerate(ood_words)
    ]


# `register_peft_method` accepts only members of PEFT's own enum.
mapping.PEFT_TYPE_TO_CONFIG_MAPPING[IDLikePeftType.IDLIKE] = IDLikeConfig
mapping.PEFT_TYPE_TO_TUNER_MAPPING[IDLikePeftType.IDLIKE] = IDLikeTuner
mapping.PEFT_TYPE_TO_PREFIX_MAPPING[IDLikePeftType.IDLIKE] = IDLikeTuner.prefix
