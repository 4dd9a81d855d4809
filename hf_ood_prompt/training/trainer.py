"""A `Trainer` that encodes photos once, trains on their embeddings, and then sets the thresholds."""

import copy
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.data_loader import prepare_data_loader
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from transformers import EvalPrediction, Trainer, TrainerControl
from transformers.trainer_utils import PredictionOutput, TrainOutput

from ..data.embedding import ImageEmbedder
from ..data.image_set import ImageSet
from ..detection.evaluation import Evaluation
from ..detection.head import DEFAULT
from ..errors import InputError
from ..hub.checkpoints import Run
from ..hub.shareable import push_saved
from .arguments import DetectorTrainingArguments
from .photos import TrainingPhotos


class DetectorTrainer(Trainer, ABC):
    # The Trainer would guess this from the model's forward, and get it wrong under gradient accumulation.
    loss_is_scaled_for_ga = False
    control: TrainerControl

    def __init__(
        self,
        model: Any,
        args: DetectorTrainingArguments,
        *,
        eval_dataset: Any = None,
        eval_ood_datasets: Mapping[str, Any] | None = None,
        outlier_dataset: Any = None,
        **kwargs: Any,
    ) -> None:
        if eval_ood_datasets and eval_dataset is None:
            raise InputError("OOD sets are measured against ID photos. Give eval_dataset (--eval-id) as well.")
        if isinstance(eval_dataset, Mapping):
            raise InputError("eval_dataset is one set of ID photos. Give OOD sets by name as eval_ood_datasets.")
        args = copy.copy(args)
        # The parent would upload checkpoints and its pickled arguments.
        self._push_when_saved, args.push_to_hub = args.push_to_hub, False
        super().__init__(model=model, args=args, eval_dataset=eval_dataset, **kwargs)
        self.eval_ood_datasets = dict(eval_ood_datasets or {})
        self.outlier_dataset = outlier_dataset
        self._embedder = ImageEmbedder(model.backbone, batch_size=args.encode_batch_size)
        self._writing_checkpoint = False
        self._logged_terms: dict[str, list[Tensor]] = defaultdict(list)

    @abstractmethod
    def _split(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows to train on, and those that set the threshold."""

    @abstractmethod
    def _encode(self, photos: TrainingPhotos) -> Any:
        """An object with `photos`, their `labels` and `batch(rows)`."""

    @abstractmethod
    def _start(self) -> None:
        """Give the model what it needs of the data before the first step."""

    @abstractmethod
    def _loss_terms(self, model: torch.nn.Module, inputs: dict[str, Tensor]) -> dict[str, tuple[float, Tensor]]:
        """The weight and value of each term, by the name that it is logged under."""

    @abstractmethod
    def _finish(self, head: Any) -> None:
        """Set the trained head's thresholds, and add to its record of the run."""

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The method's own settings, for the card, and to know this run's checkpoints by."""

    @abstractmethod
    def _start_facts(self) -> Any:
        """What else decides the run, as JSON."""

    @abstractmethod
    def _write_checkpoint(self, folder: Path) -> None:
        """The trained weights, as the parent will load them."""

    @cached_property
    def data(self) -> Any:
        """The embeddings that training runs on. Everything is checked before the first is encoded."""
        skip = self.args.skip_unreadable
        photos = TrainingPhotos.choose(
            self.train_dataset, self.outlier_dataset, self.model.class_names, self._split, skip
        )
        _ = self._eval_sets
        return self._encode(photos)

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
                self.__dict__.pop(name, None)
        self._start()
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
        head.shot_digests, head.training = self.data.photos.shots.digests, self._training_record()
        self._finish(head)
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

    @cached_property
    def _run(self) -> Run:
        photos = self.data.photos
        outliers = photos.outliers.digests if photos.outliers else []
        facts = (self.model.class_names, photos.shots.digests, self.data.labels.tolist(), outliers)
        return Run.of(self.args, self._settings(), self._start_facts(), facts)

    def _training_record(self) -> dict[str, Any]:
        photos = self.data.photos
        settings = self._settings() | {
            "learning_rate": float(f"{self.args.learning_rate:.3g}"),
            "steps": self.state.global_step,
            "dtype": str(self.model.backbone.dtype).removeprefix("torch."),
            "unreadable_photos_skipped": photos.shots.skipped,
        }
        return {"data": photos.name, "photos": len(self.data.labels), "settings": settings}

    def get_train_dataloader(self) -> DataLoader:
        """Every process gets every batch, in an order that depends on the seed and the epoch alone."""
        rows: Any = range(len(self.data.labels))
        loader = DataLoader(rows, self.args.per_device_train_batch_size, shuffle=True, collate_fn=self.data.batch)
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return prepare_data_loader(loader, num_processes=1, process_index=0, use_seedable_sampler=True, data_seed=seed)

    def compute_loss(
        self, model: torch.nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, **kwargs: Any
    ) -> Any:
        self._writing_checkpoint = False
        terms = self._loss_terms(model, inputs)
        for name, (_, value) in terms.items():
            self._logged_terms[name].append(value.detach())
        loss = sum(weight * value for weight, value in terms.values())
        return (loss, terms) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs |= {name: torch.stack(values).mean().item() for name, values in self._logged_terms.items()}
            self._logged_terms.clear()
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
        """The logits of `forward`, labels and metrics. For decisions, use the model's own `predict`."""
        known = ImageSet.of(test_dataset, "id", self.model.class_names, self.args.skip_unreadable)
        return self._predict([known], metric_key_prefix)

    def _predict(self, sets: Sequence[ImageSet], prefix: str) -> PredictionOutput:
        start, labels = time.perf_counter(), sets[0].labels
        metrics = self._evaluate_on(sets).flat_metrics()
        logits = self.model.head.training_logits(sets[0].embeddings(self._embedder))
        if labels is not None:
            metrics["loss"] = cross_entropy(logits, torch.from_numpy(labels)).item()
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
                self._write_checkpoint(folder)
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
