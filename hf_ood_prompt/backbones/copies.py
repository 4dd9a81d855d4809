"""Weights that exist only in memory are written to a folder, so that a model that is trained on them opens again."""

import hashlib
import os
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

import torch
from huggingface_hub import cached_assets_path
from safetensors import SafetensorError

from ..errors import InputError, warn
from .frozen import FrozenModel


def differs(model: Any, published: Any) -> bool:
    """By more than the rounding to half precision. Layers that were replaced, as by quantization, are not judged."""
    if hasattr(model, "logit_scale") != hasattr(published, "logit_scale"):
        model, published = (getattr(each, "vision_model", each) for each in (model, published))
    originals = dict(published.named_parameters())
    for name, weight in model.named_parameters():
        original = originals.get(name)
        if original is None or not weight.is_floating_point() or weight.shape != original.shape:
            continue
        if not torch.allclose(weight.detach().cpu().float(), original, rtol=0.01, atol=1e-6):
            return True
    return False


def keep_copy(backbone: FrozenModel, model: Any) -> None:
    """From now on, the backbone goes by the name of that folder. The same weights are written only once."""
    parts = [model, backbone.image_processor]
    with suppress(InputError, AttributeError):  # Some methods read no text.
        parts.append(backbone.tokenizer)  # type: ignore[attr-defined]
    weights = backbone._hash_of(list(model.state_dict().values()), "whole")
    content = f"{weights}{model.config.to_json_string()}{backbone.image_processor.to_json_string()}{len(parts)}"
    try:
        home = cached_assets_path("hf_ood_prompt", "backbones", "adapted")
        folder = home / hashlib.sha256(content.encode()).hexdigest()[:16]
        if not folder.is_dir():
            with TemporaryDirectory(dir=home) as scratch:
                draft = os.path.join(scratch, "backbone")
                for part in parts:
                    part.save_pretrained(draft)
                try:
                    os.rename(draft, folder)
                except OSError:
                    if not folder.is_dir():  # Another process may have been quicker.
                        raise
            warn(
                f"The backbone's weights were only in memory, so they are now saved in {str(folder)!r}. Models that "
                "are trained on them need that folder. If you move it, say where it is with --backbone."
            )
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"The backbone's weights are only in memory, and cannot be saved ({error}), so a model on them could not "
            "be opened again. Save the backbone yourself and pass its folder, or set HF_ASSETS_CACHE."
        ) from error
    backbone.kept_in = str(folder)
    backbone.hub_options = {**backbone.hub_options, "revision": None}
