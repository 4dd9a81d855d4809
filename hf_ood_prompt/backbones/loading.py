"""Backbones from a Hub id, a folder or a model in memory."""

import json
import logging
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub.constants import is_offline_mode

from ..errors import InputError, quoted
from ..remote import cache_first, cached_file, first_file, no_conversion_service
from . import open_clip
from .base import Backbone
from .clip import CLIPBackbone
from .feature_maps import FEATURE_FAMILIES, FeatureBackbone
from .frozen import FrozenModel
from .hub_kernels import NO_KERNELS, without_kernels
from .precision import asked_device, best_device
from .siglip import SiglipBackbone

FAMILIES: dict[str, type[Backbone]] = {"clip": CLIPBackbone, "siglip": SiglipBackbone}
DEFAULT_BACKBONE = "google/siglip-base-patch16-224"
DEFAULT_FEATURE_BACKBONE = "facebook/dinov2-small"
HUB_OPTIONS = ("token", "cache_dir", "local_files_only")
# The Backbone rides on its model, so that PEFT, which is handed only the model, finds the tokenizer too.
ATTRIBUTE = "_ood_prompt_backbone"
# So does the image processor of an open_clip model, which no file describes to transformers.
PROCESSOR = "_ood_prompt_image_processor"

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
    from transformers import AutoModel

    model, hub_options = _load_weights(AutoModel, name, revision, device, hub_options or {}, _family)
    return backbone_of(model, hub_options=hub_options, **options)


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
        backbone.requires_grad_(False).to(asked and best_device(asked))
        opened = backbone_of(backbone, hub_options={**hub_options, "revision": revision}, **options)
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
    from transformers import AutoModel

    _check_hub_options(hub_options)
    model: Any = backbone
    device = asked_device(device)
    if isinstance(backbone, torch.nn.Module):
        without_kernels(model)
        model, hub_options = getattr(model, "base_model", model), {**hub_options, "revision": revision}
        model.requires_grad_(False).eval().to(device and best_device(device))
    else:
        model, hub_options = _load_weights(AutoModel, backbone, revision, device, hub_options, _feature_family)
    family = _feature_family(getattr(getattr(model, "config", None), "model_type", None), type(model).__name__)
    image_processor = image_processor or vars(model).get(PROCESSOR)
    opened = family(model, image_processor=image_processor, dtype=dtype, hub_options=hub_options)
    opened.asked_device = device
    _ = opened.image_processor  # missed now, and not after the data has been checked
    return opened


def _check_hub_options(hub_options: dict[str, Any]) -> None:
    if unknown := sorted(hub_options.keys() - HUB_OPTIONS):
        raise TypeError(f"Unexpected keyword argument {quoted(unknown)}.")


def saved_source(config: Any, backbone: Any) -> tuple[Any, str | None]:
    """The backbone that a saved config names and its revision, or else `backbone` in its place."""
    if backbone is not None:
        # The app repeats its --backbone for each model that it saved. The commit that is here needs no request.
        is_same = backbone == config.base_model_name_or_path and not os.path.isdir(backbone)
        is_here = is_same and cached_file(backbone, "config.json", config.revision)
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
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    model, hub_options = _load_weights(AutoModelForImageClassification, name, revision, device, hub_options)
    load = partial(AutoImageProcessor.from_pretrained, name, backend="pil", trust_remote_code=False)
    return model, cache_first(load, hub_options)


def _load_weights(
    auto_class: Any,
    name: str | os.PathLike[str],
    revision: str | None,
    device: str | torch.device | None,
    hub_options: dict[str, Any],
    check_type: Callable[[str | None, str], object] | None = None,
) -> tuple[Any, dict[str, Any]]:
    """The model, and the Hub options that load the rest of its commit.

    `check_type` may refuse it early. Without it, a classifier is sought, which no open_clip model is.
    """
    from transformers.utils.logging import set_tqdm_hook

    name = os.path.abspath(name) if os.path.isdir(name) else os.fspath(name)
    file, config = _read_config(name, revision, hub_options, or_open_clip=check_type is not None)
    if not os.path.isdir(name):
        hub_options = {**hub_options, "revision": _commit(file.parent, hub_options)}
    if check_type and file.name != open_clip.CONFIG:
        check_type(config.get("model_type"), name)
    options = {"dtype": torch.float32, "output_loading_info": True, **NO_KERNELS}
    # transformers draws its bar even for a load that takes no time.
    hook = set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{"delay": 5} | kwargs))
    try:
        if file.name == open_clip.CONFIG:
            fetch = partial(first_file, "backbone", name, **hub_options)
            model, report, processor = open_clip.load_open_clip(name, config, fetch, **options)
            setattr(model, PROCESSOR, processor)
        else:
            with no_conversion_service():
                options |= {"weights_only": True, "trust_remote_code": False}
                model, report = cache_first(partial(auto_class.from_pretrained, name, **options), hub_options)
    except InputError:
        raise
    except pickle.UnpicklingError as error:  # Its own message advises running the file's code.
        raise InputError(
            f"Cannot load the weights of {name!r}: they are damaged, or hold more than tensors."
        ) from error
    except Exception as error:  # A wrong config or damaged weights surface as errors of half a dozen kinds.
        raise InputError(f"Cannot load the weights of {name!r} ({type(error).__name__}): {error}") from error
    finally:
        set_tqdm_hook(hook)
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name!r} lacks the weights {quoted(missing, 3)}, so it is no whole {type(model).__name__}.")
    return model.requires_grad_(False).eval().to(best_device(device)), hub_options


def _read_config(
    name: str, revision: str | None, hub_options: dict[str, Any], or_open_clip: bool
) -> tuple[Path, dict[str, Any]]:
    """That of transformers comes first. One without a model type is timm's, and may have open_clip's beside it."""
    find = partial(first_file, "backbone", name, revision=revision, **hub_options)
    file = find("config.json", *[open_clip.CONFIG] * or_open_clip)
    try:
        if or_open_clip and "model_type" not in json.loads(file.read_bytes()):
            file = find(open_clip.CONFIG, "config.json")
        return file, {**json.loads(file.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{name!r} is no backbone: it has no readable {file.name}.") from error


def _commit(snapshot: Path, hub_options: dict[str, Any]) -> str:
    """Earlier releases cached the conversion of a pickle in its place. Offline, that may be all there is."""
    if (hub_options.get("local_files_only") or is_offline_mode()) and not any(snapshot.glob("*.bin")):
        with suppress(OSError):
            return (snapshot.parents[1] / "refs" / f"safetensors-of-{snapshot.name}").read_text()
    return snapshot.name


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
