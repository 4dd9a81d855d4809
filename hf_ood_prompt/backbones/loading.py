"""Backbones from a Hub id, a folder or a model in memory."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError
from safetensors import SafetensorError

from ..errors import InputError
from ..remote import explain_download_errors
from .base import Backbone
from .clip import CLIPBackbone
from .precision import best_device
from .siglip import SiglipBackbone

FAMILIES: dict[str, type[Backbone]] = {"clip": CLIPBackbone, "siglip": SiglipBackbone}
WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json")
# The Backbone rides on its model, so that PEFT, which is handed only the model, finds the tokenizer too.
ATTRIBUTE = "_ood_prompt_backbone"


def backbone_of(model: Any, **options: Any) -> Backbone:
    """The interface to a `CLIPModel` or `SiglipModel`. With options (those of `Backbone`), it is made anew."""
    if options or ATTRIBUTE not in vars(model):
        family = _family(getattr(getattr(model, "config", None), "model_type", None), type(model).__name__)
        if not hasattr(model, "logit_scale"):
            raise InputError(f"A {type(model).__name__} is not supported: pass the whole CLIPModel or SiglipModel.")
        setattr(model, ATTRIBUTE, family(model, **options))
    return vars(model)[ATTRIBUTE]


def load_backbone(
    name: str | os.PathLike[str],
    *,
    revision: str | None = None,
    device: str | torch.device | None = None,
    hub_options: dict[str, Any] | None = None,
    **options: Any,
) -> Backbone:
    """Load frozen float32 weights, from safetensors only. `hub_options["revision"]` of the result is the exact commit."""
    from transformers import AutoModel

    name, hub_options = os.fspath(name), dict(hub_options or {})
    if os.path.isdir(name):
        name = os.path.abspath(name)
        _check_config(Path(name, "config.json"), name)
    else:
        with explain_download_errors("backbone", name):
            config_file = Path(hf_hub_download(name, "config.json", revision=revision, **hub_options))
            _check_config(config_file, name)
            hub_options["revision"] = _commit_with_safetensors(name, config_file.parent.name, hub_options)
    try:
        model = AutoModel.from_pretrained(
            name, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, **hub_options
        )
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot load the weights of the backbone {name!r} (safetensors only): {error}") from error
    model.requires_grad_(False).eval().to(device or best_device())
    return backbone_of(model, hub_options=hub_options, **options)


def _check_config(file: Path, name: str) -> None:
    try:
        model_type = json.loads(file.read_bytes()).get("model_type")
    except (OSError, ValueError) as error:
        raise InputError(f"{name!r} is no backbone: it has no readable config.json.") from error
    _family(model_type, name)


def _family(model_type: str | None, name: str) -> type[Backbone]:
    if model_type not in FAMILIES:
        raise InputError(
            f"The backbone {name!r} (model type {model_type!r}) is not supported. Use a CLIP or SigLIP model, "
            "such as google/siglip-base-patch16-224."
        )
    return FAMILIES[model_type]


def _commit_with_safetensors(name: str, commit: str, hub_options: dict[str, Any]) -> str:
    """`commit`; or, where it holds only pickled weights as older repos do, the Hub's own conversion of them."""
    for file in WEIGHT_FILES:
        with suppress(RemoteEntryNotFoundError, LocalEntryNotFoundError):
            hf_hub_download(name, file, revision=commit, **hub_options)
            return commit
    from huggingface_hub.constants import is_offline_mode
    from transformers.safetensors_conversion import auto_conversion

    if not (hub_options.get("local_files_only") or is_offline_mode()):
        converted = auto_conversion(name, ignore_errors_during_conversion=True, **hub_options)
        if converted and converted[0]:
            return Path(converted[0]).parent.name
    raise InputError(f"No safetensors weights of the backbone {name!r} can be had, and pickled ones are never loaded.")
