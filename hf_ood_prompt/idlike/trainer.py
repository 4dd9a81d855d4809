"""The trainer: mine once, learn the prompts on embeddings, then set the thresholds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor
from transformers.trainer_utils import TrainOutput

from ..backbones.precision import autocast
from ..data.sampling import split_shots
from ..detection.head import PATCHES
from ..detection.thresholds import calibrated_threshold, estimated_threshold, photos_needed, withdrawal
from ..errors import InputError, warn
from ..fewshot.answers import without_answered
from ..fewshot.examples import Examples, Photo, WordSearch
from ..fewshot.head import FewShotHead
from ..fewshot.quality import quality_text, quality_warnings
from ..fewshot.thresholds import fit_thresholds
from ..fewshot.validation import Validation
from ..fewshot.weights import LEARNED, TERMS, WORDS
from ..fewshot.words import clean_words, usable_words, with_negatives, with_searches
from ..training.photos import TrainingPhotos
from ..training.trainer import DetectorTrainer
from .arguments import IDLikeTrainingArguments
from .data import IDLikeData, PatchViews
from .files import write_adapter
from .modeling import IDLikeCLIP

# Which `cross_entropy` passes over.
OUTLIER_LABEL = -100
RECORDED_CONFIG = ("recipe", "num_ood_prompts", "num_context_tokens", "context_init", "class_specific_context")
RECORDED_ARGUMENTS = (
    *("shots", "seed", "crops", "keep", "out_loss", "lambda_out", "lambda_div"),
    *("learning_rate", "weight_decay", "per_device_train_batch_size"),
)


class IDLikeTrainer(DetectorTrainer):
    """A `Trainer` for `IDLikeCLIP`. Data sets have "image" and "label" columns, as `load_images` gives them.

    Args:
        model: The model to train.
        args: The settings.
        negatives: Words for things to reject.
        vetoed_words: Words never to mine as look-alikes. `model.mined_words` lists those that were.
        **kwargs: `train_dataset`; `eval_dataset`, known photos to measure on; `eval_ood_datasets`, sets to reject by
            name; `outlier_dataset`, photos of things to reject; and the other arguments of `Trainer`. A
            `compute_loss_func` replaces the recipe's loss, and sees the label -100 for outliers.
    """

    args: IDLikeTrainingArguments
    model: IDLikeCLIP
    data: IDLikeData
    refused_options = ()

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
        self.method = model.active_peft_config.method
        super().__init__(model, args.resolved(self.method, model.backbone.token_std), **kwargs)
        model.estimator.seed_prompts(args.seed)
        # Also for a model of an older release.
        self._embedder.extractor = model.estimator.extractor

    def _split(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        args, estimator = self.args, self.model.estimator
        # A class that an update brought has its own photos or name.
        held = estimator.examples() if estimator.has_examples else None
        optional = {*held.declared, *(str(photo.label) for photo in held.answered)} if held else set()
        shots, held_out = split_shots(labels, self.model.class_names, args.shots, args.seed, optional=optional)
        if args.shots is None and len(held_out) < photos_needed(args.tpr):
            # They would give no guarantee, and are worth more as shots.
            return np.arange(len(labels)), held_out[:0]
        return shots, held_out

    def _encode(self, photos: TrainingPhotos) -> IDLikeData:
        args, labels, embedder = self.args, torch.as_tensor(photos.shots.labels), self._embedder
        assert args.crops is not None and args.keep is not None
        if self.method.scores_patches and (photos.outliers or self.negatives):
            raise InputError("This recipe's score is of patches alone, so it takes no outliers or negative words.")
        class_texts = self.model.estimator.examples(distributed=True).zero_shot
        views = (
            PatchViews(embedder.backbone, photos.shots, args.crops, args.seed) if self.method.needs_patches else None
        )
        crops = 0 if views and not args.keep else args.crops
        mined = photos.mine(np.arange(len(labels)), embedder, class_texts, crops, args.keep, args.seed)
        held_out = photos.held_out.features(embedder, distributed=True)
        outliers = photos.outliers.features(embedder, distributed=True) if photos.outliers else held_out[:0]
        return IDLikeData(photos, mined, labels, held_out, outliers, class_texts.shape[1], views)

    def _start(self) -> None:
        data, estimator, args = self.data, self.model.estimator, self.args
        unused = [*([] if args.crops else LEARNED), *([WORDS] if args.words == 0 else [])]
        data.photos.remember()
        before, photos = estimator.examples(distributed=True), data.as_examples(self.model.class_names)
        _warn_of_replaced(before, photos)
        photos, is_random = without_answered(photos, before)
        examples = before.trained_on(
            photos,
            self._embedder.extractor.columns,
            terms=None if self.method.decides_alone else [name for name in TERMS if name not in unused],
            vetoed=tuple(dict.fromkeys([*before.vetoed, *self.vetoed_words])),
            tpr=float(str(args.tpr)),
            calibration_is_random=is_random,
        )
        if examples.width < self._embedder.extractor.width:
            warn("This model's answers are from a release that saw less of each photo, so it still does. Train anew.")
        search, texts = WordSearch(examples.classes, args.words), estimator.config.class_texts
        examples = with_searches(examples, [search], texts, estimator.backbone, afresh=True, distributed=True)
        examples = with_negatives(examples, self.negatives, estimator.backbone)
        estimator.set_examples(examples)
        self._words = examples.candidates.at(usable_words(examples))
        if args.crops:
            estimator.start_ood_prompts(list(self._words.words))

    def _take_steps(self, checkpoint: str | None, **kwargs: Any) -> TrainOutput:
        return super()._take_steps(checkpoint, **kwargs) if self.args.crops else TrainOutput(0, 0.0, {})

    def training_step(self, model: torch.nn.Module, inputs: Any, *args: Any, **kwargs: Any) -> Tensor:
        rows = [int(row) for row in inputs["rows"]]
        return super().training_step(
            model, self.method.batch(self.data, rows, int(self.state.epoch or 0)), *args, **kwargs
        )

    def _loss_terms(self, model: torch.nn.Module, inputs: dict[str, Tensor]) -> dict[str, tuple[float, Tensor]]:
        backbone, labels = self.model.backbone, inputs["labels"]
        images = torch.cat([inputs[name] for name in ("id_embeds", "outlier_embeds") if name in inputs])
        # float16 gradients underflow without loss scaling, which fp16=True brings along with its own autocast.
        with autocast(backbone.device, torch.bfloat16 if backbone.dtype == torch.bfloat16 else torch.float32):
            outputs = model(image_embeds=images, shared=True)
        if self.compute_loss_func:
            labels = torch.nn.functional.pad(labels, (0, len(images) - len(labels)), value=OUTLIER_LABEL)
            return {"loss_own": (1.0, self.compute_loss_func(outputs, labels, num_items_in_batch=None))}
        facts = {"scale": torch.tensor(backbone.scale), "num_classes": torch.tensor(len(self.model.class_names))}
        word_logits = backbone.scale * images @ self._words.embeddings.to(images).T
        return self.method.loss(outputs, inputs | facts | {"word_logits": word_logits}, self.args)

    def _finish(self, record: dict[str, Any]) -> None:
        data, estimator, tpr = self.data, self.model.estimator, self.args.tpr
        record["crops"] = data.mined.examples(data.labels) if self.args.keep else []
        record["settings"]["shots"] = int(data.labels.bincount().max())
        estimator.set_examples(replace(estimator.examples(), training=record))
        head = estimator.head(distributed=True)
        if (spare := len(head.examples.calibration)) < photos_needed(tpr):
            left = f"Only {spare} photos are left beside the shots" if self.args.shots else "All photos were learned"
            warn(
                f"{left}, and a threshold that accepts {100 * tpr:.4g}% of known photos needs {photos_needed(tpr)} "
                "held-out ones. It is estimated from the shots instead, each left out in turn, with no guarantee. "
                "Add photos, or run `calibrate` on new ones."
            )
            self._let_crops_stand_in(head)
        if head.patch_score:
            self._set_patch_threshold()
        for message in quality_warnings(self.model.head.quality or {}):
            warn(message)

    def _set_patch_threshold(self) -> None:
        """On the photos themselves, since their features hold no patches."""
        photos, head, tpr = self.data.photos, self.model.head, self.args.tpr
        enough = len(photos.held_out.sources) >= photos_needed(tpr)
        sources = [*photos.held_out.sources, *(() if enough else photos.shots.sources)]
        scores = self.model._score(head, PATCHES, sources, self.data.held_out)
        threshold = calibrated_threshold(scores, None, tpr, 0) if enough else estimated_threshold(scores, tpr)
        self.model.estimator.set_thresholds({**head.thresholds, PATCHES: threshold})

    def _let_crops_stand_in(self, head: FewShotHead) -> None:
        """For a class's only photo. The model does not keep them, so these thresholds lapse with the next change."""
        mined = self.data.mined
        rows = {digest: row for row, digest in enumerate(mined.digest)}
        if (head.support.counts == 1).any() and all(photo.digest in rows for photo in head.examples.shots):
            crops = torch.cat([mined.id_embeddings, mined.outlier_embeddings], dim=1)
            crops = crops[[rows[photo.digest] for photo in head.examples.shots]]
            self.model.estimator.set_thresholds(fit_thresholds(head, Validation.of(head), crops))

    def summary(self) -> str:
        """What the model relies on, its accuracy on held-out photos, and an estimate of how it rejects look-alikes."""
        return quality_text(self.model.head)

    def _settings(self) -> dict[str, Any]:
        adapter = {name: getattr(self.model.active_peft_config, name) for name in RECORDED_CONFIG}
        unused = () if self.method.keep else ("keep", "out_loss", "lambda_out", "lambda_div")
        return adapter | {name: getattr(self.args, name) for name in RECORDED_ARGUMENTS if name not in unused}

    def _start_facts(self) -> Any:
        config = self.model.active_peft_config
        start = config.class_texts, config.context_text, config.init_seed, config.init_std, config.backbone_signature
        return start, self.args.words, self.vetoed_words

    def _write_checkpoint(self, folder: Path) -> None:
        write_adapter(self.model, folder)


def _warn_of_replaced(before: Examples, photos: Sequence[Photo]) -> None:
    """When a model is trained further."""
    labels = {photo.digest: photo.label for photo in photos}
    if gone := sum(not photo.answered and photo.digest not in labels for photo in before.shots):
        warn(f"This run's photos replace {gone} shots of the earlier training. Answers and outliers are kept.")
    if other := sum(labels.get(photo.digest, photo.label) != photo.label for photo in before.answered):
        warn(f"{other} of these photos were answered for with another label. The answers stand; `forget` drops them.")
    if before.fpr is not None or any(threshold.chosen for threshold in before.given_thresholds.values()):
        warn("Training sets the threshold anew, by tpr. The one that you had chosen gives way.")
    if withdrawn := withdrawal(before.given_thresholds, {}):
        warn(withdrawn)
