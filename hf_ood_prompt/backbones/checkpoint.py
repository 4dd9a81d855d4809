"""A plain CLIP or SigLIP checkpoint, read without transformers, whose import takes longer than all else in a start."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from PIL.Image import Image
from safetensors.torch import load_file
from torch import Tensor

from ..errors import InputError
from ..images.views import trim_strip
from ..remote import cached_file
from .base import Backbone, Prompt
from .frozen import CHANGES, signature_of
from .linear import ACTIVATIONS
from .precision import compute_dtype
from .tower import Architecture, TowerOutput, VisionTower

WEIGHTS = "model.safetensors"
# What transformers takes where a config is silent.
DEFAULTS = {
    "clip": Architecture(768, 12, 12, 224, 32, "quick_gelu", 1e-5),
    "siglip": Architecture(768, 12, 12, 224, 16, "gelu_pytorch_tanh", 1e-6),
}
PROCESSORS = {
    "clip": ("CLIPImageProcessor", "CLIPFeatureExtractor"),
    "siglip": ("SiglipImageProcessor",),
}
KNOWN_SETTINGS = {
    *("image_processor_type", "feature_extractor_type", "processor_class", "do_convert_rgb", "do_resize", "size"),
    *("resample", "do_center_crop", "crop_size", "do_rescale", "rescale_factor", "do_normalize", "image_mean"),
    "image_std",
}


class Unusual(Exception):
    """The files need the ordinary way of loading, which also says what is wrong with them, if anything is."""


class VisionCheckpoint(Backbone):
    """A backbone on the CPU that can only encode images. Its weights are mapped, so the text tower is never read."""

    has_text_tower = False
    image_processor = None

    def __init__(self, folder: Path, dtype: str | torch.dtype | None = None) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        family = config["model_type"]
        if (folder / "adapter_config.json").exists() or {"quantization_config", "transformers_weights"} & set(config):
            raise Unusual
        self._architecture = _architecture_in(config)
        self._steps = _preprocessing_in(folder, family, self.image_size)
        self._dtype = compute_dtype(self.device, dtype)
        weights = {name: each for name, each in load_file(folder / WEIGHTS).items() if each.is_floating_point()}
        self._signature = signature_of(each for name, each in weights.items() if "token_embed" not in name)
        self._changes = config.get(CHANGES, [])
        vision = {name: each.float() for name, each in weights.items() if name.startswith(("vision_model", "visual"))}
        patches = (self.image_size // self._architecture.patch_size) ** 2
        positions = vision["vision_model.embeddings.position_embedding.weight"]
        tokens = patches + 1 if family == "clip" else patches
        layers = sum(name.endswith("layer_norm1.weight") for name in vision)
        if positions.shape != (tokens, self.middle_size) or layers != self._architecture.num_hidden_layers:
            raise Unusual
        self._embedding_size = len(vision["visual_projection.weight"]) if family == "clip" else self.middle_size
        self._own_tower = VisionTower(vision, self._architecture, self._dtype)

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    @property
    def architecture(self) -> Architecture:
        return self._architecture

    @property
    def embedding_size(self) -> int:
        return self._embedding_size

    def preprocessing_settings(self) -> dict[str, Any]:
        return self._steps

    def preprocess(self, images: Sequence[Image]) -> Tensor:
        """The very numbers that the image processor gives for RGB images."""
        steps = self._steps
        levels = np.stack([self._square(image) for image in images])
        pixels = (levels * steps["rescale"]).astype(np.float32)
        pixels = (pixels - np.float32(steps["mean"])) / np.float32(steps["std"])
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)

    def _square(self, image: Image) -> np.ndarray:
        side = self.image_size
        width = height = side
        if self._steps["center_crop"]:
            image = trim_strip(image)
        if "shortest_edge" in self._steps["resize"]:
            width, height = (side * each // min(image.size) for each in image.size)
        left, top = (width - side) // 2, (height - side) // 2
        return np.asarray(image.resize((width, height), self._steps["resample"]))[top : top + side, left : left + side]

    def _run_tower(self, pixel_values: Tensor, dtype: torch.dtype) -> TowerOutput:
        if dtype != self.dtype or pixel_values.requires_grad:
            _needs_whole_model()
        return self._own_tower(pixel_values)

    @property
    def max_prompt_length(self) -> int:
        _needs_whole_model()

    def patch_embeddings(self, pixel_values: Tensor) -> Tensor:
        _needs_whole_model()

    def _chunks(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Sequence[Prompt], int]]:
        _needs_whole_model()

    def _encode(self, prompts: Sequence[Prompt]) -> Tensor:
        _needs_whole_model()


def _needs_whole_model() -> NoReturn:
    raise InputError("This model was opened only to predict with its default score. Open it with load_model.")


def checkpoint_folder(name: str | os.PathLike[str], revision: str | None) -> Path:
    """The folder itself, or the downloaded copy of a commit."""
    if os.path.isdir(name):
        return Path(name)
    file = cached_file(os.fspath(name), WEIGHTS, revision)
    if file is None:
        raise Unusual
    return file.parent


def has_plain_config(name: str, revision: str | None) -> bool:
    """Whether transformers can read a config of it from this machine. Not so for an adapter, or open_clip's files."""
    try:
        file = Path(name, "config.json") if os.path.isdir(name) else cached_file(name, "config.json", revision)
        return file is not None and json.loads(file.read_bytes())["model_type"] in DEFAULTS
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _architecture_in(config: dict[str, Any]) -> Architecture:
    defaults = DEFAULTS[config["model_type"]]
    # Early CLIP configs have both, and then transformers goes by the first.
    vision = config.get("vision_config_dict")
    if vision is None:
        vision = config["vision_config"]
    architecture = replace(defaults, **{name: vision[name] for name in asdict(defaults) if name in vision})
    if architecture.hidden_act not in ACTIVATIONS or architecture.hidden_size % architecture.num_attention_heads:
        raise Unusual
    return architecture


def _preprocessing_in(folder: Path, family: str, side: int) -> dict[str, Any]:
    """As `preprocessing_settings` gives it, for the steps that the two families are published with."""
    saved = json.loads((folder / "preprocessor_config.json").read_bytes())
    kind = saved.get("image_processor_type") or saved["feature_extractor_type"]
    if kind not in PROCESSORS[family] or saved.keys() - KNOWN_SETTINGS or (folder / "processor_config.json").exists():
        raise Unusual
    if not all(saved.get(step, True) for step in ("do_resize", "do_rescale", "do_normalize")):
        raise Unusual
    square = {"height": side, "width": side}
    if family == "clip":
        resize, crop = {"shortest_edge": side}, square
        is_usual = saved["size"] in (side, resize) and saved["do_center_crop"] and saved["crop_size"] in (side, crop)
    else:
        resize, crop = square, None
        is_usual = saved["size"] == square and not saved.get("do_center_crop")
    if not is_usual or not len(saved["image_mean"]) == len(saved["image_std"]) == 3:
        raise Unusual
    return {
        "resize": resize,
        "resample": int(saved["resample"]),
        "center_crop": crop,
        "rescale": saved.get("rescale_factor", 1 / 255),
        "mean": saved["image_mean"],
        "std": saved["image_std"],
    }
