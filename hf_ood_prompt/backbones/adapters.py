"""Other people's PEFT adapters, such as a LoRA. Each is merged into the weights, so all else sees a plain model."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..errors import InputError, quoted
from .frozen import note_changes

CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
PREFIX = "base_model.model."
HEAD = "classifier"
# What PEFT's wrappers add to the name of a weight.
WRAPPINGS = (PREFIX, "base_layer.", "original_module.")


def has_adapter(model: nn.Module) -> bool:
    """The learned prompts do not count, since their layer is this package's."""
    return any(type(module).__module__.startswith("peft.") for module in model.modules())


def check_config(name: str, config: dict[str, Any]) -> None:
    if "backbone_signature" in config:
        raise InputError(f"{name!r} is a model of this package, and no backbone. Open it with load_model.")
    if config.get("megatron_config"):  # PEFT would import whichever module the file names.
        raise InputError(f"The adapter {name!r} is for Megatron, which is not supported.")


def merged_copy(model: nn.Module) -> Any:
    """The owner's model stays as it is."""
    with _explained(f"The adapter of this {type(model).__name__}"):
        return merge(copy.deepcopy(model).float())


def merge(model: nn.Module) -> Any:
    before = {_plain_name(name): weight.detach().clone() for name, weight in model.named_parameters()}
    plain = _unwrapped(model)
    note_changes(plain, before)
    return plain.requires_grad_(False).eval()


def apply_saved(base: Any, name: str, folder: Path, fetch: Callable[..., Path]) -> Any:
    """`base` with the adapter whose config is in `folder`. `fetch` gives the first of some files that is there."""
    from peft import PeftConfig, PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
    from transformers.modeling_utils import load_state_dict

    with _explained(f"The adapter {name!r}"):
        config = PeftConfig.from_pretrained(str(folder))
        _check_mergeable(config)
        saved = load_state_dict(fetch(*WEIGHTS), weights_only=True)
        weights = {key: weight for key, weight in saved.items() if _first_part(key) != HEAD}
        host = _host(base, weights, (config.auto_mapping or {}).get("base_model_class", ""))
        wrapped = PeftModel(host, config)
        if missing := sorted(get_peft_model_state_dict(wrapped, save_embedding_layers=False).keys() - weights.keys()):
            raise ValueError(f"it lacks the weights {quoted(missing, 3)}")
        if extra := set_peft_model_state_dict(wrapped, weights).unexpected_keys:
            raise ValueError(f"its base has no place for the weights {quoted(extra, 3)}")
        if isinstance(host, nn.ModuleDict):
            for part in host.keys() & dict(base.named_children()).keys():
                setattr(base, part, host[part])  # PEFT may have put a wrapper in its place.
        return merge(base)


def _host(base: Any, weights: dict[str, Tensor], trained_class: str) -> nn.Module:
    """What the adapter was trained on. A classifier has no text tower, whose layers have the same names."""
    parts = {_first_part(key) for key in weights}
    if not parts:
        raise ValueError("it changes only the classifier's head, so use its base instead")
    if parts == {base.base_model_prefix}:
        return nn.ModuleDict({base.base_model_prefix: base})
    children = dict(base.named_children())
    if "vision_model" not in children:
        return base
    if parts <= children.keys():
        return nn.ModuleDict({part: children[part] for part in sorted(parts)})
    if "Vision" in trained_class:
        return base.vision_model
    if "Text" in trained_class:
        return base.text_model
    raise ValueError(f"it does not say to which tower {quoted(sorted(parts), 3)} belongs")


def _unwrapped(module: Any) -> Any:
    from peft import PeftMixedModel, PeftModel
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils.other import AuxiliaryTrainingWrapper

    if isinstance(module, PeftModel):
        _check_mergeable(module.active_peft_config)
        return _unwrapped(module.get_base_model())
    if isinstance(module, PeftMixedModel):
        return _unwrapped(module.merge_and_unload(safe_merge=True))
    if isinstance(module, AuxiliaryTrainingWrapper):
        if module.disable_adapters:
            return _unwrapped(module.original_module)
        return _unwrapped(module.unload_and_optionally_merge_module(merge=True, safe_merge=True, adapter_names=None))
    if isinstance(module, BaseTunerLayer):
        if not module.merged and not module.disable_adapters:
            module.merge(safe_merge=True)
        return _unwrapped(module.get_base_layer())
    for name, child in list(module.named_children()):
        setattr(module, name, _unwrapped(child))
    # With these, PEFT and transformers would go on saving the adapter.
    for trace in ("peft_config", "_hf_peft_config_loaded"):
        vars(module).pop(trace, None)
    return module


def _check_mergeable(config: Any) -> None:
    if config.is_prompt_learning:
        raise ValueError("it learns prompts, which cannot be merged into weights as a LoRA can")


def _first_part(key: str) -> str:
    return key.removeprefix(PREFIX).partition(".")[0]


def _plain_name(name: str) -> str:
    for wrapping in WRAPPINGS:
        name = name.replace(wrapping, "")
    return name


@contextmanager
def _explained(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # PEFT's methods fail with errors of many kinds.
        raise InputError(
            f"{subject} cannot serve as a backbone: {' '.join(str(error).split()).rstrip('.')}. "
            "Use an adapter that PEFT can merge into its base, or merge it yourself and save the whole model."
        ) from error
