"""Backbones from a Hub id, a folder or a model in memory."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from ..errors import InputError, quoted
from ..remote import cache_first, cached_file
from .adapters import has_adapter, merged_copy
from .base import Backbone
from .classifiers import is_classifier, with_tower_of
from .clip import CLIPBackbone
from .copies import differs, keep_copy
from .feature_maps import FEATURE_FAMILIES, FeatureBackbone
from .frozen import FrozenModel, name_of
from .hub_kernels import without_kernels
from .precision import asked_device, best_device
from .siglip import SiglipBackbone
from .weights import CONFIGS, PROCESSOR, Need, load_base, load_classifier_weights, load_weights

FAMILIES: dict[str, type[Backbone]] = {"clip": CLIPBackbone, "siglip": SiglipBackbone}
DEFAULT_BACKBONE = "google/siglip-base-patch16-224"
DEFAULT_FEATURE_BACKBONE = "facebook/dinov2-small"
HUB_OPTIONS = ("token", "cache_dir", "local_files_only")
# The Backbone rides on its model, so that PEFT, which is handed only the model, finds the tokenizer too.
ATTRIBUTE = "_ood_prompt_backbone"

# transformers doubts two token ids in its own defaults for SigLIP, which nothing here reads.
logging.getLogger("transformers.configuration_utils").addFilter(
    lambda note: "(between 0 and 31999), got 4940" not in note.getMessage()
)


def backbone_of(model: Any, **options: Any) -> Backbone:
    """The interface to a `CLIPModel` or `SiglipModel`. With options (those of `Backbone`), it is made anew."""
    if options or ATTRIBUTE not in vars(model):
        family = _family(getattr(getattr(model, "config", None), "model_type", None), type(model).__name__)
        if not hasattr(model, "logit_scale"):
            raise InputError(f"A {type(model).__name__} is not supported: pass the whole CLIPModel or SiglipModel.")
        if has_adapter(model):
            raise InputError(
                "This backbone carries an adapter, such as a LoRA, which would not be saved with the prompts. "
                "Pass it to fit or from_backbone, which merge the adapter."
            )
        options["image_processor"] = options.get("image_processor") or vars(model).get(PROCESSOR)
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
    """Frozen float32 weights. `hub_options["revision"]` of the result is the exact commit."""
    model, hub_options = load_weights(name, revision, hub_options or {}, Need(_family, text=True))
    return backbone_of(model.to(best_device(device)), hub_options=hub_options, **options)


def open_backbone(
    backbone: str | os.PathLike[str] | torch.nn.Module,
    *,
    revision: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    tokenizer: Any = None,
    image_processor: Any = None,
    **hub_options: Any,
) -> Backbone:
    """A Hub id, a folder, or a model in memory, which is frozen."""
    _check_hub_options(hub_options)
    options = {"dtype": dtype, "tokenizer": tokenizer, "image_processor": image_processor}
    asked = asked_device(device)
    if isinstance(backbone, torch.nn.Module):
        model, is_unsaved = _from_memory(backbone, revision, hub_options, Need(_family, text=True))
        model.requires_grad_(False).to(asked and best_device(asked))
        opened = backbone_of(model, hub_options={**hub_options, "revision": revision}, **options)
        if is_unsaved:
            keep_copy(opened, model)
    else:
        opened = load_backbone(backbone, revision=revision, device=asked, hub_options=hub_options, **options)
    opened.asked_device = asked
    return opened


def open_feature_backbone(
    backbone: str | os.PathLike[str] | torch.nn.Module,
    *,
    revision: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    image_processor: Any = None,
    **hub_options: Any,
) -> FeatureBackbone:
    """As `open_backbone`, for feature maps."""
    _check_hub_options(hub_options)
    need = Need(_feature_family, text=False)
    is_unsaved = False
    device = asked_device(device)
    if isinstance(backbone, torch.nn.Module):
        model, is_unsaved = _from_memory(without_kernels(backbone), revision, hub_options, need)
        model, hub_options = getattr(model, "base_model", model), {**hub_options, "revision": revision}
        model.requires_grad_(False).eval().to(device and best_device(device))
    else:
        model, hub_options = load_weights(backbone, revision, hub_options, need)
        model.to(best_device(device))
    family = _feature_family(getattr(getattr(model, "config", None), "model_type", None), type(model).__name__)
    image_processor = image_processor or vars(model).get(PROCESSOR)
    opened = family(model, image_processor=image_processor, dtype=dtype, hub_options=hub_options)
    opened.asked_device = device
    _ = opened.image_processor  # missed now, and not after the data has been checked
    if is_unsaved:
        keep_copy(opened, model)
    return opened


def plain_model(
    given: Any, revision: str | None = None, hub_options: dict[str, Any] | None = None, with_text: bool = True
) -> Any:
    """A copy with its adapter merged, and with the text tower that a classifier lacks. Any other model as it is."""
    model = merged_copy(given) if has_adapter(given) else given
    if with_text and is_classifier(model):
        if not name_of(model):
            raise InputError(
                f"A {type(model).__name__} has no text tower, and this one does not name the model that it was "
                "fine-tuned from. Set its name_or_path to that model's Hub id or folder."
            )
        base = load_base(name_of(model), revision, hub_options or {}, Need(_family, text=True), (type(model).__name__,))
        model = with_tower_of(model, base).to(model.device)
    return model


def _from_memory(given: Any, revision: str | None, hub_options: dict[str, Any], need: Need) -> tuple[Any, bool]:
    """A plain model, and whether the name that it carries stands for other weights than its own."""
    model = plain_model(given, revision, hub_options, need.text)
    if model is not given:
        return model, True
    if getattr(model, "name_or_path", None):
        with suppress(InputError):  # Where its files are not at hand, the signature still guards the loading.
            published, _ = load_weights(name_of(model), revision, {**hub_options, "local_files_only": True}, need)
            return model, differs(getattr(model, "base_model", model), published)
    return model, False


def _check_hub_options(hub_options: dict[str, Any]) -> None:
    if unknown := sorted(hub_options.keys() - HUB_OPTIONS):
        raise TypeError(f"Unexpected keyword argument {quoted(unknown)}.")


def saved_source(config: Any, backbone: Any) -> tuple[Any, str | None]:
    """The backbone that a saved config names and its revision, or else `backbone` in its place."""
    if backbone is not None:
        # The app repeats its --backbone for each model that it saved. The commit that is here needs no request.
        is_same = backbone == config.base_model_name_or_path and not os.path.isdir(backbone)
        is_here = is_same and any(cached_file(backbone, file, config.revision) for file in CONFIGS)
        return backbone, config.revision if is_here else None
    if not (name := config.base_model_name_or_path):
        raise InputError(
            "This model does not name its backbone, which came from a local folder or was built in memory. "
            "Say where it is with --backbone (backbone= in Python)."
        )
    if os.path.isabs(name) and not os.path.isdir(name):
        raise InputError(f"This model's backbone was in {name!r}, which is gone. Say where it is with --backbone.")
    return name, config.revision


@contextmanager
def saved_backbone(
    config: Any, backbone: str | os.PathLike[str] | torch.nn.Module | None, inference_only: bool, **options: Any
) -> Iterator[Backbone]:
    """The backbone that a saved config names, or `backbone` in its place, for as long as the model is being built.

    With `inference_only`, it then loses its text tower, whose weights until then were only mapped and not read.
    """
    source, revision = saved_source(config, backbone)
    device = asked_device(options.pop("device", None))
    move_later = inference_only and not isinstance(backbone, torch.nn.Module)
    loaded = open_backbone(source, revision=revision, device="cpu" if move_later else device, **options)
    check_backbone(config, loaded)
    note_new_place(config, loaded)
    yield loaded
    if inference_only:
        loaded.drop_text_tower()
    if move_later:
        loaded.model.to(best_device(device))
        loaded.asked_device = device


def note_new_place(config: Any, loaded: FrozenModel) -> None:
    """So that a model that is saved again finds its backbone."""
    old = config.base_model_name_or_path
    is_lost = not old or (os.path.isabs(old) and not os.path.isdir(old))
    if is_lost and loaded.name:
        config.base_model_name_or_path = loaded.name
        config.revision = loaded.hub_options.get("revision")


def same_weights(saved: list[float] | None, model: FrozenModel) -> bool:
    """The tolerance admits the same weights rounded to half precision."""
    own = model.signature()
    return not saved or (len(saved) == len(own) and np.allclose(saved, own, rtol=0.01, atol=1e-6))


def check_backbone(config: Any, backbone: FrozenModel) -> None:
    if not same_weights(config.backbone_signature, backbone):
        trained_on = config.base_model_name_or_path or "a local one"
        raise InputError(
            f"This adapter belongs to another backbone: it was trained on {trained_on!r}"
            f" (revision {config.revision}), and the weights of {backbone.name or 'the given model'!r} are not those."
            " Load it on the backbone it was trained on, or train it again."
        )


def load_classifier(
    name: str | os.PathLike[str],
    revision: str | None = None,
    device: str | torch.device | None = None,
    **hub_options: Any,
) -> tuple[Any, Any]:
    """A frozen image classifier and its image processor."""
    from transformers import AutoImageProcessor

    model, hub_options = load_classifier_weights(name, revision, hub_options)
    load = partial(AutoImageProcessor.from_pretrained, name, backend="pil", trust_remote_code=False)
    return model.to(best_device(device)), cache_first(load, hub_options)


def _family(model_type: str | None, name: str) -> type[Backbone]:
    if model_type not in FAMILIES:
        raise InputError(
            f"The backbone {name!r} (model type {model_type!r}) is not supported. Use a CLIP or SigLIP model, "
            f"such as {DEFAULT_BACKBONE}."
        )
    return FAMILIES[model_type]


def _feature_family(model_type: str | None, name: str) -> type[FeatureBackbone]:
    if model_type not in FEATURE_FAMILIES:
        raise InputError(
            f"The backbone {name!r} (model type {model_type!r}) is not supported as an image encoder. Use a DINOv2, "
            f"ResNet, CLIP or SigLIP model, such as {DEFAULT_FEATURE_BACKBONE}."
        )
    return FEATURE_FAMILIES[model_type]
