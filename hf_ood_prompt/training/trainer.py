"""A `Trainer` that encodes photos once, trains on their embeddings, and then sets the thresholds."""

import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from accelerate.data_loader import prepare_data_loader
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from transformers import EvalPrediction
from transformers.trainer_utils import PredictionOutput

from ..analysis.evaluation import Evaluation
from ..analysis.summary import summary_text
from ..detection.head import Head
from ..embedding.image_set import ImageSet, with_unknown_apart
from ..errors import InputError
from .arguments import DetectorTrainingArguments
from .base import BaseTrainer, reusable
from .photos import TrainingPhotos


class DetectorTrainer(BaseTrainer):
    data: Any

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
        super().__init__(model=model, args=args, eval_dataset=eval_dataset, **kwargs)
        self.eval_ood_datasets = {name: reusable(images) for name, images in (eval_ood_datasets or {}).items()}
        self.outlier_dataset = reusable(outlier_dataset)
        self._embedder = model.embedder(batch_size=args.encode_batch_size)

    @abstractmethod
    def read_photos(self) -> TrainingPhotos:
        """Choose and check the photos. Nothing is encoded."""

    @abstractmethod
    def embed_photos(self) -> None:
        """Set `data`, an object with `photos`, their `labels` and `batch(rows)`."""

    @abstractmethod
    def fit_detector(self) -> None:
        """Give the trained model its head, its thresholds and the record of the run."""

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The method's own settings, for the card, and to know this run's checkpoints by."""

    @abstractmethod
    def _start_facts(self) -> Any:
        """What else decides the run, as JSON."""

    def _chosen_photos(self, split: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]) -> TrainingPhotos:
        """Once a run. From the labels, `split` gives the rows to train on, and those that set the threshold."""
        if "_photos" not in vars(self):
            classes, skip = self.model.class_names, self.args.skip_unreadable
            photos = TrainingPhotos.choose(self.train_dataset, self.outlier_dataset, classes, split, skip)
            if self.model.backbone.preprocessing_settings()["center_crop"]:
                photos.check_framing()
            _ = self._eval_sets
            self._photos = photos
        return self._photos

    def _start(self) -> None:
        self.embed_photos()

    @cached_property
    def _eval_sets(self) -> list[ImageSet]:
        """The ID set, then the OOD sets."""
        if self.eval_dataset is None:
            return []
        skip = self.args.skip_unreadable
        known, others = with_unknown_apart(self.eval_dataset, self.eval_ood_datasets, self.model.class_names)
        unknown = [ImageSet.of(images, name, None, skip, distributed=True) for name, images in others.items()]
        return [ImageSet.of(known, "id", self.model.class_names, skip, distributed=True), *unknown]

    def _record_results(self) -> None:
        """Measure the finished model on any `eval_dataset`, for its card."""
        if self._eval_sets:
            evaluation = self.evaluation()
            self.model._warn_of_seen(evaluation)
            results = None if evaluation.untested else evaluation.summary()  # The card must not flatter the model.
            self.model._set_head(replace(self.model.head, results=results))

    def _conclude(self) -> None:
        self.fit_detector()

    def _results_text(self) -> str | None:
        return summary_text(self.model.head.results) if self.model.head.results else None

    def _run_facts(self) -> Any:
        photos = self.read_photos()
        assert photos.shots.labels is not None
        outliers = photos.outliers.digests if photos.outliers else []
        facts = (self.model.class_names, photos.shots.digests, photos.shots.labels.tolist(), outliers)
        return self._settings(), self._start_facts(), facts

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
        if "data" not in vars(self):
            self.embed_photos()
        rows: Any = range(len(self.data.labels))
        loader = DataLoader(rows, self.args.per_device_train_batch_size, shuffle=True, collate_fn=self.data.batch)
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return prepare_data_loader(loader, num_processes=1, process_index=0, use_seedable_sampler=True, data_seed=seed)

    def evaluation(self) -> Evaluation:
        """The model as it is now, beside the zero-shot baselines, on `eval_dataset` and `eval_ood_datasets`."""
        if not self._eval_sets:
            raise InputError("There is nothing to evaluate on. Give the trainer an eval_dataset.")
        return self._evaluate_on(self._eval_sets)

    def _head_to_evaluate(self) -> Head:
        return self.model._current_head(distributed=True)

    def _evaluate_on(self, sets: Sequence[ImageSet]) -> Evaluation:
        score = self._head_to_evaluate().score_name(None)
        return self.model._evaluate(sets, [score], self._embedder, distributed=True)

    def predict(self, test_dataset: Any, ignore_keys: Any = None, metric_key_prefix: str = "test") -> PredictionOutput:
        """The logits of `forward`, labels and metrics. For decisions, use the model's own `predict`."""
        known = ImageSet.of(test_dataset, "id", self.model.class_names, self.args.skip_unreadable)
        return self._predict([known], metric_key_prefix)

    def _predict(self, sets: Sequence[ImageSet], prefix: str) -> PredictionOutput:
        start, labels = time.perf_counter(), sets[0].labels
        metrics = self._evaluate_on(sets).flat_metrics()
        logits = self.model.head.training_logits(sets[0].features(self._embedder))
        if labels is not None:
            metrics["loss"] = cross_entropy(logits, torch.from_numpy(labels)).item()
            if self.compute_metrics:
                prepare = self.preprocess_logits_for_metrics or (lambda logits, _: logits)
                metrics |= self.compute_metrics(
                    EvalPrediction(prepare(logits, torch.from_numpy(labels)).numpy(), labels)
                )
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
