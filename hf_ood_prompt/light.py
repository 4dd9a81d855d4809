"""A saved ID-like model that only predicts, opened without PEFT and transformers.

This takes only what is usual and whole. All else is left to `IDLikeCLIP`, which alone words the errors.
"""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .backbones.base import Backbone
from .backbones.checkpoint import Unusual, VisionCheckpoint, checkpoint_folder
from .backbones.loading import same_weights, saved_source
from .backbones.precision import best_device, compute_dtype
from .backbones.tower import TOWER_DTYPES
from .data.labels import checked_class_names, readable_names_of
from .defaults import MAX_SEED
from .detection.detector import Detector
from .detection.memory import Memory
from .embedding.embedder import ImageEmbedder
from .errors import check_range
from .fewshot.examples import Examples
from .fewshot.fit import rejecting_retired
from .fewshot.head import FewShotHead
from .fewshot.memory import ExampleMemory
from .fewshot.support import ID_LIKE_SCORES
from .formats.detectors import read_few_shot
from .hub.formats import ADAPTER_CONFIG, ADAPTER_WEIGHTS, check_format_version, read_json, read_shapes, with_whole_names

# Those that score with `ID_LIKE_SCORES`.
RECIPES = ("default", "paper")
USUAL_CONFIG = {
    "peft_type": "IDLIKE",
    "target_modules": ["token_embedding"],
    "class_specific_context": False,
    "encoder": None,
    "task_type": None,
}
OTHER_FIELDS = {
    *("auto_mapping", "backbone_signature", "base_model_name_or_path", "class_names", "context_init", "context_text"),
    *("encoder_revision", "encoder_signature", "format_version", "inference_mode", "init_seed", "init_std", "recipe"),
    *("num_context_tokens", "num_ood_prompts", "peft_version", "readable_names", "revision"),
}


class LightDetector(Detector[FewShotHead]):
    """Predicts and explains by the default score, as the `IDLikeCLIP` of the same files does."""

    def __init__(self, backbone: Backbone, head: FewShotHead, examples: Examples | None) -> None:
        self._backbone = backbone
        self._own_head = head
        self._examples = examples

    @property
    def backbone(self) -> Backbone:
        return self._backbone

    @property
    def class_names(self) -> list[str]:
        return list(self._own_head.classes)

    @property
    def _head(self) -> FewShotHead:
        return self._own_head

    def _set_head(self, head: FewShotHead) -> None:
        self._own_head = head

    def _current_head(self, distributed: bool = False) -> FewShotHead:
        return self._own_head

    @property
    def _memory(self) -> Memory:
        return Memory(self.head) if self._examples is None else ExampleMemory.of(self.head, self._examples)

    def _choose_threshold(self, value: float, score: str) -> None:
        super()._choose_threshold(value, score)
        if self._examples is not None:
            self._set_head(rejecting_retired(self.head, self._examples))

    def embedder(self, *, batch_size: int | None = None, use_cache: bool = True) -> ImageEmbedder:
        """Never with the cache, whose keys come from the model and the image processor of transformers."""
        return ImageEmbedder(self.backbone, batch_size=batch_size, use_cache=False, parts=self.head.parts)


def open_light(
    folder: Path,
    *,
    backbone: Any = None,
    dtype: Any = None,
    device: Any = None,
    with_examples: bool = True,
    inference_only: bool = True,
    **others: Any,
) -> LightDetector | None:
    """None where the model, or any of the other options of `from_pretrained`, needs the ordinary way."""
    if not inference_only or any(value is not None for value in others.values()):
        return None
    try:
        place = best_device(device)
        if place.type != "cpu" or compute_dtype(place, dtype) not in TOWER_DTYPES:
            return None
        config = _usual_config(folder)
        loaded = VisionCheckpoint(checkpoint_folder(*saved_source(config, backbone)), dtype)
        if not config.backbone_signature or not same_weights(config.backbone_signature, loaded):
            return None
        head, examples = read_few_shot(folder, config, ID_LIKE_SCORES, loaded.embedding_size, with_examples)
    except Exception:  # Files of another shape surface as errors of a dozen kinds. A real fault comes again.
        return None
    return LightDetector(loaded, head, examples)


def _usual_config(folder: Path) -> SimpleNamespace:
    saved = with_whole_names(read_json(folder / ADAPTER_CONFIG))
    if saved.keys() - USUAL_CONFIG.keys() - OTHER_FIELDS or any(saved.get(k) != v for k, v in USUAL_CONFIG.items()):
        raise Unusual
    config = SimpleNamespace(**saved, ood_count=saved["num_ood_prompts"])
    check_format_version(config.format_version, "This adapter")
    check_range("The seed", saved.get("init_seed") or 0, 0, MAX_SEED)
    readable_names_of(config.class_names, saved.get("readable_names", {}))
    config.class_names = checked_class_names(config.class_names)
    if config.recipe not in RECIPES or config.context_init not in ("text", "random"):
        raise Unusual
    if config.init_std is not None and not 0 < config.init_std < 100:
        raise Unusual
    shapes = {key.rpartition(".")[2]: shape[:-1] for key, shape in read_shapes(folder / ADAPTER_WEIGHTS).items()}
    context = (1, config.num_context_tokens)
    if shapes != {
        "idlike_id_context": context,
        "idlike_ood_context": context,
        "idlike_ood_words": (config.ood_count, 1),
    }:
        raise Unusual
    return config
