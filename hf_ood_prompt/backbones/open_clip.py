"""open_clip's plain ViT and text transformer are a `CLIPModel` under other names, so they are loaded as one."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from PIL.Image import Resampling
from torch import Tensor

from ..errors import InputError, quoted

CONFIG = "open_clip_config.json"
WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
# In the config of the `CLIPModel`, so that a saved copy also reads text as open_clip does.
CONVERTED = "from_open_clip"
# What open_clip takes where a config is silent.
VISION = {"layers": 12, "width": 768, "head_width": 64, "mlp_ratio": 4, "patch_size": 16, "image_size": 224}
TEXT = {"layers": 12, "width": 512, "heads": 8, "mlp_ratio": 4, "context_length": 77, "vocab_size": 49408}
# Any other setting that is switched on is refused, so one that open_clip adds later cannot give wrong embeddings.
HARMLESS = re.compile(
    r"(embed_dim|quick_gelu|custom_text|(init|nonscalar)_logit_scale|(vision|text)_cfg|patch_dropout|output_tokens"
    r"|final_ln_after_pool|(timm|hf)_(?!model_name|tokenizer)\w+|attn_pooler_\w+)=.*"
    r"|pool_type=(tok|argmax)|pos_embed_type=learnable|proj_type=linear|text_arch=clip|block_type=default"
)
FAMILIES = {
    "multimodal_cfg": "a CoCa decoder",
    "timm_model_name": "a timm image tower",
    "layers": "a ResNet image tower",
    "hf_model_name": "a Hugging Face text tower",
    "attentional_pool": "attentional pooling",
    "ls_init_value": "layer scale",
    "no_causal_mask": "a bidirectional text tower",
    "hf_tokenizer_name": "a tokenizer other than CLIP's",
    "image_size": "an input that is not square",
}
RENAMES = {
    r"^(module\.)?(text\.)?": "",
    r"^visual\.proj$": "visual_projection.weight",
    r"^text_projection$": "text_projection.weight",
    r"^visual\.": "vision_model.",
    r"^(?=transformer|token_emb|positional_emb|ln_final)": "text_model.",
    r"(class|token)_embedding": r"embeddings.\g<0>",
    "positional_embedding": "embeddings.position_embedding.weight",
    "conv1": "embeddings.patch_embedding",
    "ln_pre": "pre_layrnorm",
    "ln_post": "post_layernorm",
    "ln_final": "final_layer_norm",
    r"transformer\.resblocks": "encoder.layers",
    r"ln_(\d)": r"layer_norm\1",
    r"\.attn\.": ".self_attn.",
    "c_fc": "fc1",
    "c_proj": "fc2",
}


def load_open_clip(name: str, saved: dict[str, Any], fetch: Callable[..., Path], **options: Any) -> tuple[Any, ...]:
    """The model, its loading report and its image processor. `fetch` gives the first of some files that is there."""
    from transformers import CLIPConfig, CLIPImageProcessorPil

    config, pixels = saved["model_cfg"], saved.get("preprocess_cfg") or {}
    vision, text = VISION | config["vision_cfg"], TEXT | config["text_cfg"]
    if isinstance(side := vision["image_size"], list) and len(set(side)) == 1:
        side = vision["image_size"] = side[0]
    if named_tokenizer(saved):
        del text["hf_tokenizer_name"]
    _check_family(name, [*config.items(), *vision.items(), *text.items()], pixels.get("resize_mode"))

    def tower(sizes: dict[str, Any], heads: int, **own: Any) -> dict[str, Any]:
        own |= {"hidden_size": sizes["width"], "intermediate_size": int(sizes["width"] * sizes["mlp_ratio"])}
        own |= {"num_hidden_layers": sizes["layers"], "num_attention_heads": heads}
        return own | {"hidden_act": "quick_gelu" if config.get("quick_gelu") else "gelu"}

    # open_clip pads with 0, and pools at the highest id, which is the end token.
    end = text["vocab_size"] - 1
    tokens = {"vocab_size": end + 1, "bos_token_id": end - 1, "eos_token_id": end, "pad_token_id": 0}
    heads = vision["width"] // vision["head_width"]
    clip = CLIPConfig(
        vision_config=tower(vision, heads, image_size=side, patch_size=vision["patch_size"]),
        text_config=tower(text, text["heads"], max_position_embeddings=text["context_length"], **tokens),
        projection_dim=config["embed_dim"],
    )
    model, report = load_converted(name, clip, fetch, **options)

    square, squash = {"height": side, "width": side}, pixels.get("resize_mode") == "squash"
    steps = {f"image_{key}": pixels[key] for key in ("mean", "std") if pixels.get(key)}
    steps["resample"] = Resampling.BILINEAR if pixels.get("interpolation") == "bilinear" else Resampling.BICUBIC
    return (
        model,
        report,
        CLIPImageProcessorPil(size=square if squash else {"shortest_edge": side}, crop_size=square, **steps),
    )


def load_converted(name: str, config: Any, fetch: Callable[..., Path], **options: Any) -> tuple[Any, Any]:
    """open_clip's weights in the `CLIPModel` of this `CLIPConfig`, and the loading report."""
    from transformers import CLIPModel
    from transformers.modeling_utils import load_state_dict

    weights = load_state_dict(fetch(*WEIGHTS), weights_only=True)
    renamed = dict(_renamed(weights.get("state_dict", weights)))
    model, report = CLIPModel.from_pretrained(None, config=config, state_dict=renamed, **options)
    if extra := sorted(report["unexpected_keys"]):
        raise InputError(f"{name!r} has the weights {quoted(extra, 3)}, for which its config has no place.")
    model.name_or_path = model.config.name_or_path = name
    setattr(model.config, CONVERTED, True)
    return model, report


def is_converted(model: Any) -> bool:
    return getattr(model.config, CONVERTED, False)


def named_tokenizer(saved: dict[str, Any]) -> str | None:
    """The repo that the config names for its tokenizer, if that is CLIP's own."""
    text = TEXT | saved["model_cfg"]["text_cfg"]
    name = text.get("hf_tokenizer_name") or ""
    return name if "clip" in name.lower() and text["vocab_size"] == TEXT["vocab_size"] else None


def _check_family(name: str, settings: list[tuple[str, Any]], resize_mode: str | None) -> None:
    settings = [(key, value) for key, value in settings if key not in VISION | TEXT or isinstance(value, list)]
    odd = {key: value for key, value in settings if value and not HARMLESS.fullmatch(f"{key}={value}")}
    if resize_mode not in (None, "shortest", "squash"):
        odd["resize_mode"] = resize_mode
    if odd:
        found = [words for key, words in FAMILIES.items() if key in odd] or [f"{k}={v!r}" for k, v in odd.items()]
        raise InputError(
            f"The open_clip model {name!r} is not supported: it has {' and '.join(found)}. Use one with a plain ViT "
            "and text transformer, such as ViT-B-16, or a CLIP or SigLIP model in the format of transformers."
        )


def _renamed(weights: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    for key, weight in weights.items():
        for pattern, replacement in RENAMES.items():
            key = re.sub(pattern, replacement, key, count=1)
        if "in_proj_" in key:
            for letter, part in zip("qkv", weight.chunk(3), strict=True):
                yield key.replace("in_proj_", f"{letter}_proj."), part.clone()
        elif key.endswith("_projection.weight"):
            yield key, weight.T.contiguous()
        else:
            yield key, weight.reshape(()) if key == "logit_scale" else weight
