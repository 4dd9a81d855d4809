"""The trainer: mine once, learn the prompts on embeddings, then set the thresholds."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from accelerate.data_loader import prepare_data_loader
from peft import PeftModel
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import EvalPrediction, Trainer, TrainerControl
from transformers.trainer_utils import PredictionOutput, TrainOutput

from ..backbones.precision import autocast
from ..data.decoding import content_digest
from ..data.embedding import ImageEmbedder
from ..data.image_set import ImageSet
from ..detection.evaluation import Evaluation
from ..detection.head import DEFAULT
from ..errors import InputError
from ..hub.checkpoints import Run
from ..hub.shareable import push_saved
from .arguments import IDLikeTrainingArguments
from .calibration import fit_thresholds
from .files import write_adapter
from .head import clean_words
from .losses import diversity_loss, in_loss, out_loss
from .modeling import IDLikeCLIP
from .preparation import TrainingData, TrainingPhotos
from .recipes import RECIPES

RECORDED_ARGUMENTS = (
    *("shots", "seed", "crops", "keep", "out_loss", "lambda_out", "lambda_div"),
    *("learning_rate", "weight_decay", "per_device_train_batch_size"),
)


class IDLikeTrainer(Trainer):
    """A `Trainer` for `IDLikeCLIP`. Data sets have "image" and "label" columns, as `load_images` gives them.

    Args:
        eval_dataset: ID photos, for `evaluate` and for the card.
        eval_ood_datasets: OOD images by name, to measure detection on.
        outlier_dataset: Example photos of things to reject.
        negatives: Words for things to reject.
    """

    # The Trainer would guess this from the backbone's forward, and get it wrong under gradient accumulation.
    loss_is_scaled_for_ga = False
    args: IDLikeTrainingArguments
    model: IDLikeCLIP
    control: TrainerControl

    def __init__(
        self,
        model: PeftModel,
        args: IDLikeTrainingArguments | None = None,
        *,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        eval_ood_datasets: Mapping[str, Any] | None = None,
        outlier_dataset: Any = None,
        negatives: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        args = args or IDLikeTrainingArguments()
        model = IDLikeCLIP.from_peft(model)
        if not isinstance(args, IDLikeTrainingArguments):
            raise InputError(f"IDLikeTrainer takes IDLikeTrainingArguments, not {type(args).__name__}.")
        if eval_ood_datasets and eval_dataset is None:
            raise InputError("OOD sets are measured against ID photos. Give eval_dataset (--eval-id) as well.")
        if isinstance(eval_dataset, Mapping):
            raise InputError("eval_dataset is one set of ID photos. Give OOD sets by name as eval_ood_datasets.")
        args = args.resolved(RECIPES[model.active_peft_config.recipe], model.backbone.token_std)
        # The parent would upload checkpoints and its pickled arguments.
        self._push_when_saved, args.push_to_hub = args.push_to_hub, False
        super().__init__(model=model, args=args, train_dataset=train_dataset, eval_dataset=eval_dataset, **kwargs)
        self.eval_ood_datasets = dict(eval_ood_datasets or {})
        self.outlier_dataset = outlier_dataset
        self.negatives = clean_words(negatives, model.backbone)
        self._embedder = ImageEmbedder(model.backbone, batch_size=args.encode_batch_size)
        self._writing_checkpoint = False
        self._loss_terms: dict[str, list[Tensor]] = defaultdict(list)

    @cached_property
    def data(self) -> TrainingData:
        """The mined crops (`data.mined`, with boxes and similarities) and the held-out embeddings."""
        photos = TrainingPhotos.choose(self.train_dataset, self.outlier_dataset, self.model.class_names, self.args)
        _ = self._eval_sets
        return photos.encode(self._embedder, self.model._head_as_it_is(shared=True).zero_shot, self.args)

    @cached_property
    def _eval_sets(self) -> list[ImageSet]:
        """The ID set, then the OOD sets."""
        if self.eval_dataset is None:
            return []
        skip = self.args.skip_unreadable
        unknown = [
            ImageSet.of(images, name, None, skip, shared=True) for name, images in self.eval_ood_datasets.items()
        ]
        return [ImageSet.of(self.eval_dataset, "id", self.model.class_names, skip, shared=True), *unknown]

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, **kwargs: Any) -> TrainOutput:
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise InputError("The adapter is frozen. Load it with is_trainable=True to train it further.")
        if self.state.global_step:  # Data and settings may have changed since the last run.
            for name in ("data", "_eval_sets", "_run"):
                vars(self).pop(name, None)
        self.model._fit_head(self.data.mined.embedding, self.data.labels, self.data.mined.digest, self.data.outliers)
        self.model.add_negatives(self.negatives)
        try:
            output = super().train(resume_from_checkpoint=self._checked(resume_from_checkpoint), **kwargs)
        except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError
            if self._writing_checkpoint and self.control.should_save:
                raise InputError(
                    f"Cannot write a checkpoint in {self.args.output_dir!r}: {error}. "
                    "Free some space and run again; the work so far is kept."
                ) from error
            raise
        # Mixed precision would otherwise stay on the model's forward.
        self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False).eval()
        head = self.model._current_head(shared=True)
        head.thresholds = fit_thresholds(head, self.data.held_out, self.data.mined, self.args.tpr)
        head.training = self._training_record()
        if self._eval_sets:
            head.results = self.evaluation().summary()
        if self._push_when_saved:
            self.save_model()
        return output

    def last_checkpoint(self) -> Path | None:
        """The latest whole checkpoint in `output_dir` that was trained on these photos with these settings."""
        return self._run.latest_checkpoint(Path(self.args.output_dir))

    def _checked(self, checkpoint: str | Path | bool | None) -> str | None:
        if not checkpoint:
            return None
        found = self.last_checkpoint() if checkpoint is True else Path(checkpoint)
        if found is None or not self._run.can_resume(found):
            raise InputError(
                f"{str(found or self.args.output_dir)!r} holds no whole checkpoint of a run with these photos, classes "
                "and settings. Restore them, or train without resume_from_checkpoint."
            )
        return str(found)

    def _settings(self) -> dict[str, Any]:
        config = self.model.active_peft_config
        adapter = ("recipe", "num_ood_prompts", "num_context_tokens", "context_init", "class_specific_context")
        return {name: getattr(config, name) for name in adapter} | {
            n: getattr(self.args, n) for n in RECORDED_ARGUMENTS
        }

    @cached_property
    def _run(self) -> Run:
        config, data = self.model.active_peft_config, self.data
        start = (config.context_text, config.init_seed, config.init_std, config.backbone_signature)
        outliers = [content_digest(source) for source in data.photos.outliers.sources] if data.photos.outliers else []
        photos = (data.mined.digest, data.labels.tolist(), outliers)
        return Run.of(self.args, self._settings(), config.class_names, config.class_texts, start, photos)

    def _training_record(self) -> dict[str, Any]:
        data = self.data
        settings = self._settings() | {
            "shots": int(data.labels.bincount().max()),
            "learning_rate": float(f"{self.args.learning_rate:.3g}"),
            "steps": self.state.global_step,
            "dtype": str(self.model.backbone.dtype).removeprefix("torch."),
            "outlier_photos": len(self.model.head.outliers),
            "negative_words": len(self.model.head.negative_words),
            "unreadable_photos_skipped": data.photos.shots.skipped,
        }
        examples = data.mined.examples(data.labels)
        return {"data": data.photos.name, "photos": len(data.labels), "settings": settings, "crops": examples}

    def get_train_dataloader(self) -> DataLoader:
        """Every process gets every batch, in an order that depends on the seed and the epoch alone."""
        rows: Any = range(len(self.data.labels))
        loader = DataLoader(rows, self.args.per_device_train_batch_size, shuffle=True, collate_fn=self.data.batch)
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return prepare_data_loader(loader, num_processes=1, process_index=0, use_seedable_sampler=True, data_seed=seed)

    def compute_loss(
        self, model: torch.nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, **_: Any
    ) -> Any:
        self._writing_checkpoint = False
        backbone, classes, id_count = self.model.backbone, len(self.model.class_names), len(inputs["labels"])
        # float16 gradients underflow without loss scaling, which fp16=True brings along with its own autocast.
        with autocast(backbone.device, torch.bfloat16 if backbone.dtype == torch.bfloat16 else torch.float32):
            outputs = model(image_embeds=torch.cat([inputs["id_embeds"], inputs["outlier_embeds"]]), shared=True)
        terms = {
            "loss_in": in_loss(outputs.logits[:id_count], inputs["labels"]),
            "loss_out": out_loss(outputs.logits[id_count:], classes, str(self.args.out_loss)),
            "loss_div": diversity_loss(outputs.prompt_embeds[classes:]),
        }
        for name, value in terms.items():
            self._loss_terms[name].append(value.detach())
        loss = terms["loss_in"] + self.args.lambda_out * terms["loss_out"] + self.args.lambda_div * terms["loss_div"]
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs |= {name: torch.stack(values).mean().item() for name, values in self._loss_terms.items()}
            self._loss_terms.clear()
        super().log(logs, start_time)

    def evaluation(self) -> Evaluation:
        """The model as it is now, beside the zero-shot baselines, on `eval_dataset` and `eval_ood_datasets`."""
        if not self._eval_sets:
            raise InputError("There is nothing to evaluate on. Give the trainer an eval_dataset.")
        return self._evaluate_on(self._eval_sets)

    def _evaluate_on(self, sets: Sequence[ImageSet]) -> Evaluation:
        self.model._current_head(shared=True)
        return self.model._evaluate(sets, [DEFAULT], self._embedder, shared=True)

    def predict(self, test_dataset: Any, ignore_keys: Any = None, metric_key_prefix: str = "test") -> PredictionOutput:
        """Logits [N, K + C], labels and metrics. For decisions, use the model's own `predict`."""
        known = ImageSet.of(test_dataset, "id", self.model.class_names, self.args.skip_unreadable)
        return self._predict([known], metric_key_prefix)

    def _predict(self, sets: Sequence[ImageSet], prefix: str) -> PredictionOutput:
        start, labels = time.perf_counter(), sets[0].labels
        metrics = self._evaluate_on(sets).flat_metrics()
        logits = torch.cat(self.model.head.prompt_logits(sets[0].embeddings(self._embedder)), dim=1)
        if labels is not None:
            metrics["loss"] = in_loss(logits, torch.from_numpy(labels)).item()
            if self.compute_metrics:
                metrics |= self.compute_metrics(EvalPrediction(logits.numpy(), labels))
        metrics["runtime"] = round(time.perf_counter() - start, 4)
        return PredictionOutput(logits.numpy(), labels, {f"{prefix}_{name}": value for name, value in metrics.items()})

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """Loss and accuracy, and each OOD set's metrics as, for instance, `eval_<name>_auroc`."""
        skip = self.args.skip_unreadable
        if eval_dataset is not None:
            known = ImageSet.of(eval_dataset, "id", self.model.class_names, skip)
        elif self.eval_dataset is not None:
            known = self._eval_sets[0]
        else:
            raise InputError("There is nothing to evaluate on. Give an eval_dataset.")
        metrics = self._predict([known, *self._eval_sets[1:]], metric_key_prefix).metrics
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """The whole model; for a checkpoint, the adapter alone. Never the parent's pickled arguments."""
        folder = Path(output_dir or self.args.output_dir)
        if _internal_call:
            self._writing_checkpoint = True
            if self.args.should_save:
                self._run.start_checkpoint(folder)
                write_adapter(self.model, folder)
            return
        self.model.save_pretrained(folder)
        if self._push_when_saved:
            push_saved(self.model, folder, **self._hub_options())
        self.accelerator.wait_for_everyone()

    def push_to_hub(self, commit_message: str | None = None, **kwargs: Any) -> Any:
        """To `hub_model_id`, or to a repo named like `output_dir`."""
        return self.model.push_to_hub(**self._hub_options() | {"commit_message": commit_message} | kwargs)

    def _hub_options(self) -> dict[str, Any]:
        args = self.args
        repo_id = args.hub_model_id or Path(args.output_dir).resolve().name
        return {
            "repo_id": repo_id,
            "private": args.hub_private_repo,
            "token": args.hub_token,
            "revision": args.hub_revision,
        }
