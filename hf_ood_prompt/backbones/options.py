"""The keyword arguments that everything which opens a backbone takes."""

import os
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    import torch
    from transformers import BaseImageProcessor, PreTrainedTokenizerBase


class LoadOptions(TypedDict, total=False):
    """How to open a model's backbone.

    Attributes:
        device: By default, the best accelerator.
        dtype: Of the backbone's matrix products. By default, the fastest safe one.
        token: For private repos on the Hub.
        cache_dir: Of downloads.
        local_files_only: Do not ask the Hub.
        tokenizer: For a backbone that was built in memory.
        image_processor: The same.
    """

    device: "str | torch.device | None"
    dtype: "str | torch.dtype | None"
    token: str | bool | None
    cache_dir: str | os.PathLike[str] | None
    local_files_only: bool
    tokenizer: "PreTrainedTokenizerBase"
    image_processor: "BaseImageProcessor"


class BackboneOptions(LoadOptions, total=False):
    """`LoadOptions`, and the following.

    Attributes:
        revision: A branch, tag or commit of the backbone.
    """

    revision: str | None


class ModelOptions(LoadOptions, total=False):
    """`LoadOptions`, and the following arguments of `from_pretrained`.

    Attributes:
        backbone: The same weights, where they have moved.
        encoder: The same for an ID-like model's second encoder.
        inference_only: Drop the text tower.
        is_trainable: To train an ID-like model's prompts further.
        with_examples: With False, the examples are neither downloaded nor read.
    """

    backbone: "str | os.PathLike[str] | torch.nn.Module | None"
    encoder: str | os.PathLike[str] | None
    inference_only: bool
    is_trainable: bool
    with_examples: bool
