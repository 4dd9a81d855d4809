"""Training the long-tail model."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.sampling import split_shots
from ..detection.policy import ThresholdPolicy
from ..detection.thresholds import Threshold, estimated_threshold, photos_needed
from ..errors import InputError, warn
from ..mining.miner import MinedCrops
from ..training.photos import TrainingPhotos
from ..training.trainer import DetectorTrainer
from .arguments import LongTailTrainingArguments
from .calibration import FOLDS, balanced_threshold, deal_folds
from .cross_fitting import CrossFitting
from .head import LongTailHead
from .losses import class_groups
from .modeling import LongTailDetector
from .objective import Examples, Objective

# At the classifier's rate, the adapter learns the training outliers by heart, and other unknowns are accepted.
ADAPTER_RATE_SHARE = 0.1
MINED_PHOTOS_A_CLASS = 4
RECORDED_ARGUMENTS = (
    *("seed", "gamma", "alpha", "beta", "outlier_exposure", "temperature", "margin", "warm_start", "crops", "keep"),
    *("learning_rate", "weight_decay", "per_device_train_batch_size", "outlier_batch_size"),
)


@dataclass
class LongTailData(Examples):
    photos: TrainingPhotos
    crop_examples: list[dict[str, Any]]


class LongTailTrainer(DetectorTrainer):
    """A `Trainer` for `LongTailDetector`, with the data arguments of `IDLikeTrainer`.

    Without `outlier_dataset`, outliers are mined from the training photos.
    """

    args: LongTailTrainingArguments
    model: LongTailDetector
    data: LongTailData
    optimizer: Any
    refused_options = ("compute_loss_func", "optimizer_cls_and_kwargs", "optim", "optim_args")

    def __init__(self, model: LongTailDetector, args: LongTailTrainingArguments | None = None, **kwargs: Any) -> None:
        args = args or LongTailTrainingArguments()
        if not isinstance(model, LongTailDetector) or not isinstance(args, LongTailTrainingArguments):
            raise InputError("LongTailTrainer takes a LongTailDetector and LongTailTrainingArguments.")
        if args.outlier_exposure and model.config.outlier_class:
            raise InputError("Outlier exposure contradicts the outlier class. Set outlier_class=False in the config.")
        super().__init__(model, args, **kwargs)
        if self.outlier_dataset is not None and not any(self._objective.outlier_weights.values()):
            warn("Every term that uses outliers is turned off, so the given ones are not used.")
            self.outlier_dataset = None

    @property
    def _objective(self) -> Objective:
        return Objective(self.args, self.model.config.outlier_class)

    def read_photos(self) -> TrainingPhotos:
        """The first step of `train`: check the photos. Nothing is encoded.

        Returns:
            The photos to learn, and any outliers.
        """
        return self._chosen_photos(self._split)

    def _split(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every photo is trained on, and the threshold is cross-fitted."""
        split_shots(labels, self.model.class_names, None, self.args.seed)  # refuses a class without photos
        rows = np.arange(len(labels))
        return rows, rows[:0]

    def embed_photos(self) -> None:
        """The second step of `train`: put the photos through the backbone, and keep the result as `data`."""
        photos = self.read_photos()
        args, names, labels = self.args, self.model.class_names, torch.as_tensor(photos.shots.labels)
        class_texts = self.model._current_head(distributed=True).zero_shot
        embeddings = photos.shots.embeddings(self._embedder, distributed=True)
        outliers, cut_from = embeddings[:0], None
        examples: list[dict[str, Any]] = []
        if photos.outliers:
            outliers = photos.outliers.embeddings(self._embedder, distributed=True)
        elif any(self._objective.outlier_weights.values()):
            rows = split_shots(labels.numpy(), names, MINED_PHOTOS_A_CLASS, args.seed, warn_if_short=False).shots
            mined: MinedCrops = photos.mine(rows, self._embedder, class_texts, args.crops, args.keep, args.seed)
            outliers = mined.narrowed(embeddings.shape[1]).outlier_embeddings.flatten(0, 1)
            cut_from = torch.as_tensor(rows).repeat_interleave(args.keep)
            examples = [example | {"id": []} for example in mined.examples(labels[rows])]
        groups = torch.tensor(class_groups(photos.counts, names))
        self.data = LongTailData(embeddings, labels, groups, outliers, cut_from, photos, examples)

    def _start(self) -> None:
        super()._start()
        data = self.data
        head, network = self.model.head, self.model.network
        if head.training:
            warn(
                "This model was trained before, and the threshold's folds cannot repeat that: they start untrained. "
                "Run `calibrate` on new photos afterwards."
            )
        # The folds must start from weights that have seen none of their photos.
        self._untrained = self.model.new_network() if head.groups else copy.deepcopy(network)
        if self.args.warm_start and not head.groups:
            network.warm_start(head.zero_shot, self.model.backbone.embed_null_prompt(), data.class_means(), head.scale)
        self.model._set_head(replace(head, counts=data.photos.counts, groups=data.groups.tolist()))

    def create_optimizer(self, model: Any = None) -> Any:
        if self.optimizer is None:
            network, rate = self.model.network, self.args.learning_rate
            groups: list[dict[str, Any]] = [
                {"params": [*network.classifier.parameters(), network.prototypes]},
                {"params": list(network.adapter.parameters()), "lr": ADAPTER_RATE_SHARE * rate},
            ]
            args = self.args
            betas = (args.adam_beta1, args.adam_beta2)
            self.optimizer = torch.optim.Adam(groups, rate, betas, args.adam_epsilon, args.weight_decay)
        return self.optimizer

    def _loss_terms(self, model: torch.nn.Module, inputs: dict[str, Tensor]) -> dict[str, tuple[float, Tensor]]:
        def forward(embeddings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            # With several processes, a weight gets its gradient only if it comes out of the wrapped model's forward.
            output = model(image_embeds=embeddings, output_prototypes=True)
            return output.features, output.logits, output.prototypes

        return self._objective.terms(forward, inputs, self.data)

    def _thresholds(self, head: LongTailHead) -> dict[str, Threshold]:
        data, tpr = self.data, self.args.tpr
        folds = deal_folds(data.labels, self.args.seed)
        labels = data.labels[folds >= 0]
        if len(labels) < photos_needed(tpr):
            warn(
                f"Only {len(labels)} photos can be left out in turn, and the threshold needs {photos_needed(tpr)}. "
                "It is a rough estimate, with no guarantee. Run `calibrate` on new photos."
            )
        if not len(labels):
            return {name: estimated_threshold(head.score(data.embeddings, name), tpr) for name in head.scores()}
        fitting = CrossFitting(self.model, self._untrained, self._objective, self.optimizer, self.state)
        single = [name for name, count in zip(self.model.class_names, head.counts, strict=True) if count == 1]
        scores = fitting.scores(head, data, folds)
        return {name: balanced_threshold(each, labels, tpr, single) for name, each in scores.items()}

    def fit_detector(self) -> None:
        """The last step of `train`: give the model its thresholds, and measure it on any `eval_dataset`."""
        record = self._training_record()
        data, photos = self.data, self.data.photos
        photos.remember()
        record["crops"] = data.crop_examples
        if max(photos.counts) > 1:
            record["settings"]["threshold_folds"] = FOLDS
        record["settings"]["outliers"] = f"{len(data.outliers)} {'given' if photos.outliers else 'mined'}"
        head = self.model._current_head(distributed=True)
        policy = ThresholdPolicy(float(str(self.args.tpr)))
        self.model._set_head(replace(head, policy=policy, thresholds=self._thresholds(head), training=record))
        self.model._photo_digests = [*photos.shots.digests, *(photos.outliers.digests if photos.outliers else [])]
        self._record_results()

    def _settings(self) -> dict[str, Any]:
        model = {name: getattr(self.model.config, name) for name in ("outlier_class", "tau", "hidden_size")}
        in_effect = {"gamma": self._objective.outlier_weights["loss_outlier"]}
        return model | {name: getattr(self.args, name) for name in RECORDED_ARGUMENTS} | in_effect

    def _start_facts(self) -> Any:
        # The cosine schedule makes every step depend on the run's length.
        return self.model.config.to_dict(), self.args.max_steps, self.args.num_train_epochs
