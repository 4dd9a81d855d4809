"""The trainer: read the photos, embed them, learn the prompts, and fit the head."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from transformers.trainer_utils import TrainOutput

from ..backbones.precision import autocast
from ..data.sampling import split_shots
from ..detection.head import PATCHES, Head
from ..detection.policy import Sample, ThresholdPolicy, thresholds_for
from ..detection.thresholds import photos_needed, withdrawal
from ..distributed import map_shares
from ..embedding.embedder import Subset
from ..embedding.image_set import ImageSet
from ..errors import InputError, quoted, warn
from ..fewshot.answers import without_answered
from ..fewshot.examples import Examples, Photo, WordSearch
from ..fewshot.fit import fit_head
from ..fewshot.head import FewShotHead
from ..fewshot.quality import quality_text, quality_warnings
from ..fewshot.support import Words
from ..fewshot.suspects import warn_of_suspects
from ..fewshot.weights import LEARNED, TERMS, WORDS
from ..fewshot.words import clean_words, texts_matter, usable_words, with_negatives, with_searches
from ..progress import forecasting, say
from ..training.photos import TrainingPhotos
from ..training.trainer import DetectorTrainer
from .arguments import LOSS_SETTINGS, IDLikeTrainingArguments
from .data import IDLikeData, PatchViews
from .files import write_adapter
from .methods.locoop import top_k_of
from .modeling import IDLikeCLIP
from .nearest import nearest_words, with_nearest_crops, words_towards
from .schedule import after_constant_warmup

# Which `cross_entropy` passes over.
OUTLIER_LABEL = -100
# Of each class. Further shots get no crops, so they cost one pass each.
MOST_MINED = 16
# An economical run cuts crops from about this many shots in all, and from at least one of each class.
FEW_CROPPED = 12
RECORDED_CONFIG = ("recipe", "num_ood_prompts", "num_context_tokens", "context_init", "class_specific_context")
RECORDED_ARGUMENTS = (
    *("shots", "seed", "crops", "keep", "out_loss", "lambda_out", "lambda_div"),
    *("learning_rate", "weight_decay", "per_device_train_batch_size"),
)
OPTIMISER_SETTINGS = ("learning_rate", "weight_decay")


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
    lr_scheduler: Any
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
        args = args or IDLikeTrainingArguments()
        model = IDLikeCLIP.from_peft(model)
        if not isinstance(args, IDLikeTrainingArguments):
            raise InputError(f"IDLikeTrainer takes IDLikeTrainingArguments, not {type(args).__name__}.")
        self.negatives = clean_words(negatives, model.backbone)
        self.vetoed_words = clean_words(vetoed_words, model.backbone)
        self.method = model.active_peft_config.method
        args._check_top_k(len(model.class_names))
        if kwargs.get("compute_loss_func") and (unused := args._chosen_loss_settings()):
            warn(f"{quoted(unused)} has no effect, since compute_loss_func replaces the recipe's loss.")
        self._has_own_optimiser = bool(kwargs.get("optimizers", [None])[0] or kwargs.get("optimizer_cls_and_kwargs"))
        has_own_prompts = model._head is not None or model.active_peft_config.ood_count != self.method.num_ood_prompts
        has_own_steps = kwargs.get("compute_loss_func") or any(kwargs.get("optimizers", ()))
        if has_own_prompts or has_own_steps:
            args = copy.copy(args)
            args.economical = False
        super().__init__(model, args.resolved(self.method, model.backbone.token_std), **kwargs)
        model._adapter.seed_prompts(args.seed)
        self._texts_matter = True
        # A new run sees each photo as a new model would, whatever parts the loaded head reads.
        self._embedder.extractor = model._adapter.extractor

    def read_photos(self) -> TrainingPhotos:
        """The first step of `train`: choose and check the photos. Nothing is encoded.

        Returns:
            The shots, the held-out photos and any outliers.
        """
        return self._chosen_photos(self._split)

    def _split(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        args = self.args
        # A class that an update brought has its own photos or name.
        held = self.model._adapter.fitted("Further training").examples if self.model._head else None
        optional = {*held.declared, *(str(photo.label) for photo in held.answered)} if held else set()
        names = self.model.class_names
        needed = photos_needed(args.tpr)
        return split_shots(labels, names, args.shots, args.seed, optional=optional, fewest_held_out=needed)

    def _rows_to_mine(self, labels: np.ndarray) -> np.ndarray:
        """The shots that the prompts learn from. Where the prompts alone decide, all that were asked for."""
        if self.method.decides_alone and self.args.shots:
            return np.arange(len(labels))
        names = self.model.class_names
        return split_shots(labels, names, MOST_MINED, self.args.seed, warn_if_short=False, optional=names).shots

    def embed_photos(self) -> None:
        """The second step of `train`: put the photos through the backbone, and keep the result as `data`."""
        photos = self.read_photos()
        if self.method.scores_patches and (photos.outliers or self.negatives):
            raise InputError("This recipe's score is of patches alone, so it takes no outliers or negative words.")
        before = self.model._adapter.starting_examples("Further training", distributed=True)
        if unused := sum(photos.counts) - len(photos.shots.sources) - len(photos.held_out.sources):
            say(f"{unused:,} photos are neither learned nor held out. Leave out --shots to learn them too.")
        data = self._embedded(photos, before.zero_shot)
        photos.remember()
        self._head_before = self.model._head
        examples = self._with_photos(before, data)
        if self.args.economical:
            examples = self._with_useful_terms(examples)
            data = self._with_few_crops(data, before.zero_shot)
        self._examples = self._with_words(examples)
        self.data = data

    def _with_useful_terms(self, examples: Examples) -> Examples:
        """The words' term stays, for the classes that an update may bring."""
        unasked = []
        if self.args.crops:
            unasked.append("prompts are learned (--steps asks for them)")
        if self.args.words is None:
            unasked.append("look-alike words are tried (--words asks for them)")
        if not unasked:
            return examples
        # One process decides for all. Each on its own might round to another side.
        [self._texts_matter] = map_shares(lambda share: [texts_matter(examples) for _ in share], 1, distributed=True)
        if self._texts_matter:
            return examples
        say(f"The class names get next to no weight on these photos, so no {' and no '.join(unasked)}.")
        return examples.changed(terms=[name for name in examples.terms or () if name not in LEARNED])

    def _with_few_crops(self, data: IDLikeData, class_texts: Tensor) -> IDLikeData:
        args = self.args
        photos = data.photos
        assert args.crops is not None and args.keep is not None and photos.shots.labels is not None
        labels = photos.shots.labels
        # Crops also stand in for a class's only shot, where the thresholds must be estimated.
        needs_stand_ins = 1 in np.bincount(labels) and len(data.held_out) < photos_needed(args.tpr)
        if not args.crops or not (self._texts_matter or needs_stand_ins):
            return data
        rows = self._rows_to_mine(labels)
        classes = np.unique(labels)
        each = math.ceil(FEW_CROPPED / len(classes))
        cropped = np.sort(np.concatenate([rows[labels[rows] == label][:each] for label in classes]))
        with forecasting(args.crops * len(cropped) // args.world_size):
            mined = photos.mine(cropped, self._embedder, class_texts, args.crops, args.keep, args.seed)
        uncropped = np.setdiff1d(rows, cropped).tolist()
        return replace(data, mined=mined, labels=torch.as_tensor(labels[cropped]), uncropped=uncropped)

    def _embedded(self, photos: TrainingPhotos, class_texts: Tensor) -> IDLikeData:
        args = self.args
        embedder = self._embedder
        sources = photos.shots.sources
        assert args.crops is not None and args.keep is not None and photos.shots.labels is not None
        rows = self._rows_to_mine(photos.shots.labels)
        further = np.setdiff1d(np.arange(len(sources)), rows)
        if self.method.decides_alone and len(further):
            say(f"This recipe's prompts learn from {MOST_MINED} photos of each class. Give --shots for more.")
        views = None
        if self.method.needs_patches:
            views = PatchViews(embedder.backbone, Subset(sources, rows), args.crops, args.seed)
        # An economical run sees the whole photos first, and then decides about crops.
        crops = 0 if args.economical or (views and not args.keep) else args.crops

        whole = sum(len(each.sources) for each in (photos.shots, photos.held_out, photos.outliers) if each)
        shots = torch.empty(len(sources), embedder.extractor.width)
        with forecasting((whole + crops * len(rows)) // args.world_size):
            mined = photos.mine(rows, embedder, class_texts, crops, args.keep, args.seed)
            shots[rows] = mined.embedding
            if len(further):
                shots[further] = embedder.embed(Subset(sources, further), "Encoding training photos", distributed=True)
            held_out = photos.held_out.features(embedder, distributed=True)
            outliers = photos.outliers.features(embedder, distributed=True) if photos.outliers else held_out[:0]
        labels = torch.as_tensor(photos.shots.labels[rows])
        return IDLikeData(photos, shots, mined, labels, held_out, outliers, class_texts.shape[1], views)

    def _with_photos(self, before: Examples, data: IDLikeData) -> Examples:
        photos = data.as_examples(self.model.class_names)
        _warn_of_replaced(before, photos)
        photos, is_random = without_answered(photos, before)
        unused: list[str] = []
        if not self.args.crops:
            unused += LEARNED
        if self.args.words == 0:
            unused.append(WORDS)
        examples = before.trained_on(
            photos,
            self._embedder.extractor.columns,
            terms=None if self.method.decides_alone else [name for name in TERMS if name not in unused],
            vetoed=tuple(dict.fromkeys([*before.vetoed, *self.vetoed_words])),
            calibration_is_random=is_random,
        )
        if examples.width < self._embedder.extractor.width:
            warn("This model's answers are from a release that saw less of each photo, so it still does. Train anew.")
        return examples

    def _with_words(self, examples: Examples) -> Examples:
        backbone = self.model.backbone
        is_wanted = self._texts_matter or self.args.words is not None
        searches = [WordSearch(examples.classes, self.args.words)] if is_wanted else []
        texts = self.model.active_peft_config.class_texts
        examples = with_searches(examples, searches, texts, backbone, afresh=True, distributed=True)
        return with_negatives(examples, self.negatives, backbone)

    def learn_prompts(self, resume_from_checkpoint: str | Path | bool | None = None) -> TrainOutput:
        """The third step of `train`: the optimiser's steps on the embedded photos.

        Args:
            resume_from_checkpoint: As for `train`.

        Returns:
            The steps taken, and their loss.
        """
        return self._learn(self._checked(resume_from_checkpoint))

    def _take_steps(self, checkpoint: str | None, **kwargs: Any) -> TrainOutput:
        if not (self.args.crops and self._texts_matter):
            return TrainOutput(0, 0.0, {})
        self._words = self._examples.candidates.at(usable_words(self._examples))
        self.model._adapter.start_ood_prompts(list(self._words.words))
        return super()._take_steps(checkpoint, **kwargs)

    def create_scheduler(self, num_training_steps: int, optimizer: torch.optim.Optimizer | None = None) -> Any:
        is_new = self.lr_scheduler is None
        schedule = super().create_scheduler(num_training_steps, optimizer)
        if is_new and isinstance(schedule, LambdaLR) and (rate := self._first_epoch_rate()):
            batches = math.ceil(len(self.data.labels) / self.args.train_batch_size)
            epoch = math.ceil(batches / self.args.gradient_accumulation_steps)
            # A run that is cut to an epoch or less must still learn.
            self.lr_scheduler = after_constant_warmup(schedule, rate, min(epoch, num_training_steps // 2))
        return self.lr_scheduler

    def _first_epoch_rate(self) -> float | None:
        """It belongs to the recipe's schedule, so a schedule or a warm-up of the user's replaces it."""
        args = self.args
        is_recipes = args.lr_scheduler_type == self.method.arguments.get("lr_scheduler_type", "constant")
        return self.method.first_epoch_rate if is_recipes and not args.warmup_steps else None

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

    def _head_to_evaluate(self) -> Head:
        return self._fit(self._examples) if self.is_in_train else super()._head_to_evaluate()

    def _fit(self, examples: Examples) -> FewShotHead:
        return self._fit_with_prompts(self.model._adapter.with_prompts(examples, distributed=True))

    def _fit_with_prompts(self, examples: Examples) -> FewShotHead:
        adapter = self.model._adapter
        policy = ThresholdPolicy(float(str(self.args.tpr)))
        fitted = fit_head(examples, policy, adapter.last_fit, self.data.crops_of(examples.shots))
        adapter.take_with_prompts(fitted)
        return fitted.head

    def fit_detector(self) -> None:
        """The last step of `train`: give the model its head and thresholds, and measure it on any `eval_dataset`."""
        record = self._training_record()
        data = self.data
        assert data.photos.shots.labels is not None
        has_crops = data.mined.outlier_embeddings.numel() > 0
        record["crops"] = data.mined.examples(data.labels) if has_crops else []
        if self.args.economical:
            record["settings"]["cropped_photos"] = len(data.labels) if has_crops else 0
            if not has_crops:
                record["settings"] |= {"crops": 0, "keep": 0}
        record["settings"]["shots"] = int(np.bincount(data.photos.shots.labels).max())
        examples = self.model._adapter.with_prompts(self._examples, distributed=True)
        ood_prompts = examples.prompts[len(examples.classes) :]
        if self.state.global_step and len(ood_prompts):
            record["prompt_words"] = nearest_words(ood_prompts, self._vocabulary(ood_prompts))
            record["crops"] = with_nearest_crops(record["crops"], ood_prompts, data.mined, data.labels)
        head = self._fit_with_prompts(replace(examples, training=record))
        if head.patch_score:
            self._set_patch_threshold(head)
        if self._head_before:
            _warn_of_lost_thresholds(self._head_before, head)
        warn_of_suspects(self.model.examples, [data.photos.shots, data.photos.held_out])
        for message in quality_warnings(head.quality or {}):
            warn(message)
        self._record_results()

    def _vocabulary(self, ood_prompts: Tensor) -> Words:
        """To describe the OOD prompts with: the words that training tried, or else some that no decision reads."""
        examples = self._examples
        wants_none = self.args.words == 0 and not self.method.decides_alone
        if examples.candidates.words or wants_none:
            return examples.candidates
        texts = self.model.active_peft_config.class_texts
        return words_towards(ood_prompts, texts, examples.zero_shot, self.model.backbone)

    def _set_patch_threshold(self, head: FewShotHead) -> None:
        """On the photos themselves, since their features hold no patches."""

        def scores(photos: ImageSet) -> list[float]:
            return (
                self.model._score(head, PATCHES, photos.sources, self.data.held_out).tolist() if photos.sources else []
            )

        held_out = scores(self.data.photos.held_out)
        shots = [] if len(held_out) >= photos_needed(head.policy.tpr) else scores(self.data.photos.shots)
        found = thresholds_for(head.policy, {PATCHES: Sample(held_out, left_out=shots)})
        self.model._set_head(replace(head, thresholds={**head.thresholds, **found}))

    def summary(self) -> str:
        """What the model relies on, its accuracy on held-out photos, and what its threshold rests on."""
        return quality_text(self.model.head)

    def _settings(self) -> dict[str, Any]:
        adapter = {name: getattr(self.model.active_peft_config, name) for name in RECORDED_CONFIG}
        unused = () if self.method.keep else ("keep", "out_loss", "lambda_out", "lambda_div")
        settings = adapter | {name: getattr(self.args, name) for name in RECORDED_ARGUMENTS if name not in unused}
        if self.method.regularises_background:
            settings["background_top_k"] = top_k_of(self.args.background_top_k, len(self.model.class_names))
            settings["lambda_background"] = self.args.lambda_background
        if rate := self._first_epoch_rate():
            settings["first_epoch_rate"] = rate
        return settings

    def _training_record(self) -> dict[str, Any]:
        """With only the settings that had an effect, since the card lists them."""
        record = super()._training_record()
        unused: list[str] = []
        if not self.state.global_step:
            unused += [*LOSS_SETTINGS, *OPTIMISER_SETTINGS, "per_device_train_batch_size"]
        elif self.compute_loss_func:
            unused += LOSS_SETTINGS
            record["settings"]["loss"] = "a compute_loss_func of the owner's"
        if self._has_own_optimiser:
            unused += OPTIMISER_SETTINGS
        if self.state.global_step < 2 or not self._created_lr_scheduler:
            unused.append("first_epoch_rate")
        record["settings"] = {name: value for name, value in record["settings"].items() if name not in unused}
        return record

    def _start_facts(self) -> Any:
        config = self.model.active_peft_config
        start = config.class_texts, config.context_text, config.init_seed, config.init_std, config.backbone_signature
        if self.args.economical:
            return start, self.args.words, self.vetoed_words, FEW_CROPPED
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


def _warn_of_lost_thresholds(before: Head, after: Head) -> None:
    if before.policy.fpr is not None or before.policy.chosen:
        warn("Training sets the threshold anew, by tpr. The one that you had chosen gives way.")
    if withdrawn := withdrawal(before.thresholds, after.thresholds):
        warn(withdrawn)
