"""The trainer: mine once, learn the prompts on embeddings, then set the thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor
from transformers.trainer_utils import TrainOutput

from ..backbones.precision import autocast
from ..data.sampling import split_shots
from ..detection.thresholds import photos_needed
from ..errors import InputError, warn
from ..mining.miner import MinedCrops
from ..training.photos import TrainingPhotos
from ..training.trainer import DetectorTrainer
from .arguments import IDLikeTrainingArguments
from .calibration import fit_thresholds
from .corrections import UNKNOWN, Corrections
from .evidence.fitting import LEARNED, TERMS, WORDS
from .files import write_adapter
from .head import IDLikeHead
from .losses import diversity_loss, in_loss, out_loss
from .modeling import IDLikeCLIP
from .quality import estimate_quality, quality_text, quality_warnings
from .recipes import RECIPES
from .words import clean_words, with_mined_words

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
    held_out: Tensor  # [photos, F]
    outliers: Tensor  # [photos, F], those that the user gave
    id_views: Tensor  # [shots, views, D], the ID samples

    def batch(self, rows: list[int]) -> dict[str, Tensor]:
        """The crops of some shots. Each shot also brings its share of the given outliers, so an epoch sees them all."""
        given = [self.outliers[row :: len(self.labels)] for row in rows]
        outliers = torch.cat([self.mined.outlier_embeddings[rows].flatten(0, 1), *given])
        return {
            "id_embeds": self.id_views[rows].flatten(0, 1),
            "labels": self.labels[rows].repeat_interleave(self.id_views.shape[1]),
            "outlier_embeds": outliers[:, : self.id_views.shape[2]],
        }


class IDLikeTrainer(DetectorTrainer):
    """A `Trainer` for `IDLikeCLIP`. Data sets have "image" and "label" columns, as `load_images` gives them.

    Args:
        model: The model to train.
        args: The settings.
        negatives: Words for things to reject.
        vetoed_words: Words never to mine as look-alikes. `model.mined_words` lists those that were.
        **kwargs: `train_dataset`; `eval_dataset`, known photos to measure on; `eval_ood_datasets`, sets to reject by
            name; `outlier_dataset`, photos of things to reject; and the other arguments of `Trainer`.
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
        vetoed_words: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        args, model = args or IDLikeTrainingArguments(), IDLikeCLIP.from_peft(model)
        if not isinstance(args, IDLikeTrainingArguments):
            raise InputError(f"IDLikeTrainer takes IDLikeTrainingArguments, not {type(args).__name__}.")
        self.negatives = clean_words(negatives, model.backbone)
        self.vetoed_words = clean_words(vetoed_words, model.backbone)
        super().__init__(
            model, args.resolved(RECIPES[model.active_peft_config.recipe], model.backbone.token_std), **kwargs
        )

    def _split(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return split_shots(labels, self.model.class_names, self.args.shots, self.args.seed)

    @property
    def _as_published(self) -> bool:
        return self.model.active_peft_config.recipe == "paper"

    def _encode(self, photos: TrainingPhotos) -> IDLikeData:
        args, labels = self.args, torch.as_tensor(photos.shots.labels)
        assert args.crops is not None and args.keep is not None
        class_texts = self.model.head_owner.stored(shared=True).zero_shot
        mined = photos.mine(np.arange(len(labels)), self._embedder, class_texts, args.crops, args.keep, args.seed)
        held_out = photos.held_out.features(self._embedder, shared=True)
        outliers = photos.outliers.features(self._embedder, shared=True) if photos.outliers else held_out[:0]
        views = [mined.id_embeddings] if self._as_published else [mined.embedding[:, None], mined.id_embeddings]
        return IDLikeData(photos, mined, labels, held_out, outliers, torch.cat(views, 1)[..., : class_texts.shape[1]])

    def _start(self) -> None:
        data, owner = self.data, self.model.head_owner
        unused = [*([] if self.args.crops else LEARNED), *([WORDS] if self.args.words == 0 else [])]
        terms = [name for name in TERMS if name not in unused]
        outliers, shots = (rows[:, : owner.backbone.embedding_size] for rows in (data.outliers, data.mined.embedding))
        head = owner.stored(shared=True).changed(
            parts=self._embedder.extractor.columns,
            terms=None if self._as_published else terms,
            shots=data.mined.embedding,
            shot_labels=data.labels,
            outliers=data.outliers,
            held_out=data.held_out,
            held_out_labels=torch.as_tensor(data.photos.held_out.labels),
            held_out_digests=data.photos.held_out.digests,
            held_out_is_labelled=True,
            held_out_is_random=True,
            outlier_classes=[],
            corrections=Corrections.fit(outliers, torch.full((len(outliers),), UNKNOWN), shots, data.labels),
            vetoed_words=list(dict.fromkeys([*owner.stored().vetoed_words, *self.vetoed_words])),
        )
        owner.replace(with_mined_words(head, owner.backbone, owner.config.class_texts, self.args.words, shared=True))
        self.model.add_negatives(self.negatives)
        if self.args.crops:
            owner.start_ood_prompts(owner.stored().mined_words)

    def _take_steps(self, checkpoint: str | None, **kwargs: Any) -> TrainOutput:
        return super()._take_steps(checkpoint, **kwargs) if self.args.crops else TrainOutput(0, 0.0, {})

    def _loss_terms(self, model: torch.nn.Module, inputs: dict[str, Tensor]) -> dict[str, tuple[float, Tensor]]:
        backbone, classes, id_count = self.model.backbone, len(self.model.class_names), len(inputs["labels"])
        images = torch.cat([inputs["id_embeds"], inputs["outlier_embeds"]])
        # float16 gradients underflow without loss scaling, which fp16=True brings along with its own autocast.
        with autocast(backbone.device, torch.bfloat16 if backbone.dtype == torch.bfloat16 else torch.float32):
            outputs = model(image_embeds=images, shared=True)
        # The mined words join the OOD prompts, so the class prompts must beat them on the shots.
        head = self.model.head_owner.stored()
        logits = torch.cat([outputs.logits, head.logits(images, head.mined.to(images))], dim=1)
        return {
            "loss_in": (1.0, in_loss(logits[:id_count], inputs["labels"])),
            "loss_out": (self.args.lambda_out, out_loss(logits[id_count:], classes, str(self.args.out_loss))),
            "loss_div": (self.args.lambda_div, diversity_loss(outputs.prompt_embeds[classes:])),
        }

    def _finish(self, head: IDLikeHead) -> None:
        data, tpr = self.data, self.args.tpr
        if len(data.held_out) < photos_needed(tpr):
            warn(
                f"Only {len(data.held_out)} photos are left beside the shots, and a threshold that accepts "
                f"{100 * tpr:.4g}% of known photos needs {photos_needed(tpr)}. It is estimated from the shots instead, "
                "with no guarantee. Add photos, lower shots, or run `calibrate` on new photos."
            )
        crops = torch.cat([data.mined.id_embeddings, data.mined.outlier_embeddings], dim=1)
        head.thresholds = fit_thresholds(head, tpr, crops)
        assert head.training
        head.training["crops"] = data.mined.examples(data.labels) if self.args.crops else []
        head.training["quality"] = estimate_quality(head)
        head.training["settings"] |= {
            "shots": int(data.labels.bincount().max()),
            "outlier_photos": len(head.outliers),
            "negative_words": len(head.negative_words),
            "mined_words": len(head.mined_words),
        }
        for message in quality_warnings(head.training["quality"]):
            warn(message)

    def summary(self) -> str:
        """What the model relies on, its accuracy on held-out photos, and an estimate of how it rejects look-alikes."""
        return quality_text(self.model.head)

    def _settings(self) -> dict[str, Any]:
        adapter = {name: getattr(self.model.active_peft_config, name) for name in RECORDED_CONFIG}
        return adapter | {name: getattr(self.args, name) for name in RECORDED_ARGUMENTS}

    def _start_facts(self) -> Any:
        config = self.model.active_peft_config
        start = config.class_texts, config.context_text, config.init_seed, config.init_std, config.backbone_signature
        return start, self.args.words, self.vetoed_words

    def _write_checkpoint(self, folder: Path) -> None:
        write_adapter(self.model, folder)
