"""The trainer: mine once, learn the prompts on embeddings, then set the thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor

from ..backbones.precision import autocast
from ..data.sampling import split_shots
from ..errors import InputError
from ..mining.miner import MinedCrops
from ..training.photos import TrainingPhotos
from ..training.trainer import DetectorTrainer
from .arguments import IDLikeTrainingArguments
from .calibration import fit_thresholds
from .files import write_adapter
from .head import IDLikeHead, clean_words
from .losses import diversity_loss, in_loss, out_loss
from .modeling import IDLikeCLIP
from .recipes import RECIPES

RECORDED_CONFIG = ("recipe", "num_ood_prompts", "num_context_tokens", "context_init", "class_specific_context")
RECORDED_ARGUMENTS = (
    *("shots", "seed", "crops", "keep", "out_loss", "lambda_out", "lambda_div"),
    *("learning_rate", "weight_decay", "per_device_train_batch_size"),
)


@dataclass
class IDLikeData:
    photos: TrainingPhotos
    mined: MinedCrops
    labels: Tensor  # [shots]
    held_out: Tensor  # [photos, D]
    outliers: Tensor  # [photos, D], those that the user gave

    def batch(self, rows: list[int]) -> dict[str, Tensor]:
        """The crops of some shots. Each shot also brings its share of the given outliers, so an epoch sees them all."""
        id_crops = self.mined.id_embeddings[rows]
        given = [self.outliers[row :: len(self.labels)] for row in rows]
        return {
            "id_embeds": id_crops.flatten(0, 1),
            "labels": self.labels[rows].repeat_interleave(id_crops.shape[1]),
            "outlier_embeds": torch.cat([self.mined.outlier_embeddings[rows].flatten(0, 1), *given]),
        }


class IDLikeTrainer(DetectorTrainer):
    """A `Trainer` for `IDLikeCLIP`. Data sets have "image" and "label" columns, as `load_images` gives them.

    Args:
        eval_dataset: ID photos, for `evaluate` and for the card.
        eval_ood_datasets: OOD images by name, to measure detection on.
        outlier_dataset: Example photos of things to reject.
        negatives: Words for things to reject.
    """

    args: IDLikeTrainingArguments
    model: IDLikeCLIP
    data: IDLikeData

    def __init__(
        self,
        model: PeftModel,
        args: IDLikeTrainingArguments | None = None,
        *,
        negatives: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        args, model = args or IDLikeTrainingArguments(), IDLikeCLIP.from_peft(model)
        if not isinstance(args, IDLikeTrainingArguments):
            raise InputError(f"IDLikeTrainer takes IDLikeTrainingArguments, not {type(args).__name__}.")
        self.negatives = clean_words(negatives, model.backbone)
        super().__init__(
            model, args.resolved(RECIPES[model.active_peft_config.recipe], model.backbone.token_std), **kwargs
        )

    def _split(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return split_shots(labels, self.model.class_names, self.args.shots, self.args.seed)

    def _encode(self, photos: TrainingPhotos) -> IDLikeData:
        args, labels = self.args, torch.as_tensor(photos.shots.labels)
        assert args.crops and args.keep
        class_texts = self.model._head_as_it_is(shared=True).zero_shot
        mined = photos.mine(np.arange(len(labels)), self._embedder, class_texts, args.crops, args.keep, args.seed)
        held_out = photos.held_out.embeddings(self._embedder, shared=True)
        outliers = photos.outliers.embeddings(self._embedder, shared=True) if photos.outliers else held_out[:0]
        return IDLikeData(photos, mined, labels, held_out, outliers)

    def _start(self) -> None:
        self.model._fit_head(self.data.mined.embedding, self.data.labels, self.data.outliers)
        self.model.add_negatives(self.negatives)

    def _loss_terms(self, model: torch.nn.Module, inputs: dict[str, Tensor]) -> dict[str, tuple[float, Tensor]]:
        backbone, classes, id_count = self.model.backbone, len(self.model.class_names), len(inputs["labels"])
        # float16 gradients underflow without loss scaling, which fp16=True brings along with its own autocast.
        with autocast(backbone.device, torch.bfloat16 if backbone.dtype == torch.bfloat16 else torch.float32):
            outputs = model(image_embeds=torch.cat([inputs["id_embeds"], inputs["outlier_embeds"]]), shared=True)
        return {
            "loss_in": (1.0, in_loss(outputs.logits[:id_count], inputs["labels"])),
            "loss_out": (self.args.lambda_out, out_loss(outputs.logits[id_count:], classes, str(self.args.out_loss))),
            "loss_div": (self.args.lambda_div, diversity_loss(outputs.prompt_embeds[classes:])),
        }

    def _finish(self, head: IDLikeHead) -> None:
        data = self.data
        head.thresholds = fit_thresholds(head, data.held_out, data.mined, self.args.tpr)
        assert head.training
        head.training["crops"] = data.mined.examples(data.labels)
        head.training["settings"] |= {
            "shots": int(data.labels.bincount().max()),
            "outlier_photos": len(head.outliers),
            "negative_words": len(head.negative_words),
        }

    def _settings(self) -> dict[str, Any]:
        adapter = {name: getattr(self.model.active_peft_config, name) for name in RECORDED_CONFIG}
        return adapter | {name: getattr(self.args, name) for name in RECORDED_ARGUMENTS}

    def _start_facts(self) -> Any:
        config = self.model.active_peft_config
        return config.class_texts, config.context_text, config.init_seed, config.init_std, config.backbone_signature

    def _write_checkpoint(self, folder: Path) -> None:
        write_adapter(self.model, folder)
