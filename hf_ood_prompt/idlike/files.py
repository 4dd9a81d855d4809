"""The adapter's files, checked before anything large is built from them."""

import copy
from dataclasses import replace
from pathlib import Path

from peft import PeftModel, get_peft_model_state_dict

from ..backbones.frozen import name_of
from ..errors import InputError
from ..fewshot.examples import Examples
from ..fewshot.head import FewShotHead
from ..formats.fewshot import saved_examples, saved_head
from ..hub.formats import ADAPTER_CONFIG, ADAPTER_WEIGHTS, FORMAT_VERSION, RESTORE, read_json, read_shapes
from ..hub.weights import write_examples, write_weights
from .config import IDLikeConfig, IDLikePeftType


def write_adapter(
    model: PeftModel, folder: Path, head: FewShotHead | None = None, examples: Examples | None = None
) -> None:
    """The active adapter, as PEFT itself would save it, with its head and its examples."""
    config, base_class = copy.copy(model.active_peft_config), type(model.get_base_model())
    config.inference_mode, config.format_version = True, FORMAT_VERSION
    config.base_model_name_or_path = config.base_model_name_or_path or name_of(model.get_base_model()) or None
    auto_mapping = {"base_model_class": base_class.__name__, "parent_library": base_class.__module__}
    config.save_pretrained(str(folder), auto_mapping_dict=auto_mapping)
    weights = get_peft_model_state_dict(model, adapter_name=model.active_adapter, save_embedding_layers=False)
    if head and examples:
        head = replace(head, examples_digest=write_examples(folder, saved_examples(examples)))
    write_weights(folder, weights, saved_head(head) if head else None)


def read_config(folder: Path) -> IDLikeConfig:
    """The config, once the weights beside it are known to fit it."""
    file = folder / ADAPTER_CONFIG
    if (kind := read_json(file).get("peft_type")) != IDLikePeftType.IDLIKE:
        raise InputError(f"{str(file)!r} describes an adapter of type {kind!r}, not an ID-like one.")
    try:
        config = IDLikeConfig.from_pretrained(str(folder))
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{str(file)!r} is damaged ({error}). {RESTORE}") from error
    if config.num_context_tokens is None or list(config.target_modules) != ["token_embedding"]:
        raise InputError(f"{str(file)!r} has a wrong num_context_tokens or target_modules. {RESTORE}")
    shapes = {key.rpartition(".")[2]: shape[:-1] for key, shape in read_shapes(folder / ADAPTER_WEIGHTS).items()}
    if shapes != config.token_shapes():
        raise InputError(
            f"{str(folder / ADAPTER_WEIGHTS)!r} lacks weights, or has others than its config describes: "
            f"it holds {shapes}, not {config.token_shapes()}. {RESTORE}"
        )
    return config
