"""Training the long-tail model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..data.sampling import split_shots
from ..detection.head import DEFAULT
from ..detection.thresholds import conformal_threshold, estimated_threshold, photos_needed
from ..errors import InputError, warn
from ..mining.miner import MinedCrops, check_mining_settings
from ..training.arguments import DetectorTrainingArguments
from ..training.photos import TrainingPhotos
from ..training.trainer import DetectorTrainer
from . import losses
from .losses import HEAD, TAIL, class_groups
from .modeling import LongTailDetector, LongTailHead

# At the classifier's rate, the adapter learns the training outliers by heart, and other unknowns are accepted.
ADAPTER_RATE_SHARE = 0.1
MINED_PHOTOS_A_CLASS = 4
RECORDED_ARGUMENTS = (
    *("seed", "gamma", "alpha", "beta", "outlier_exposure", "temperature", "margin", "warm_start", "crops", "keep"),
    *("learning_rate", "weight_decay", "per_device_train_batch_size", "outlier_batch_size"),
)


@dataclass
class LongTailTrainingArguments(DetectorTrainingArguments):
    """`TrainingArguments`, and the following. A weight of 0 turns its term off.

    Args:
        gamma: The weight of the outlier class's loss, where the model has that class.
        alpha: The weight of the tail-prototype loss.
        beta: The weight of the head margin loss.
        outlier_exposure: The weight of the baseline's loss, usually 0.5. It needs a model without the outlier class.
        temperature: Of the tail-prototype loss.
        margin: Of the head margin loss.
        outlier_batch_size: Outliers in a step.
        crops: Where no outliers are given, the random crops of up to 4 photos of each class.
        keep: How many of them, those least like the class's text, become outliers.
        warm_start: Start an untrained classifier from the class names and mean photos, and not at random.
        tpr, skip_unreadable, encode_batch_size: As in `IDLikeTrainingArguments`.
    """

    gamma: float = 0.05
    alpha: float = 0.05
    beta: float = 0.1
    outlier_exposure: float = 0.0
    temperature: float = 0.035
    margin: float = 1.0
    outlier_batch_size: int = 256
    crops: int = 8
    keep: int = 2
    warm_start: bool = True

    # Other defaults than the parent's.
    learning_rate: float = 1e-3
    num_train_epochs: float = 50
    per_device_train_batch_size: int = 128
    weight_decay: float = 5e-4
    lr_scheduler_type: str = "cosine"
    ddp_find_unused_parameters: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_counts("outlier_batch_size")
        self._check_weights("gamma", "alpha", "beta", "outlier_exposure", "margin")
        check_mining_settings(self.crops, self.keep, self.seed)
        if not self.optim.startswith("adamw_torch"):
            raise InputError(
                "This trainer uses Adam, as COCL does. For another, pass it to the trainer as optimizers=."
            )
        if not self.temperature > 0:
            raise InputError(f"temperature must be positive, not {self.temperature}.")


@dataclass
class LongTailData:
    photos: TrainingPhotos
    embeddings: Tensor  # [photos, D]
    labels: Tensor
    groups: Tensor  # [k]
    held_out: Tensor
    outliers: Tensor
    crop_examples: list[dict[str, Any]]

    def batch(self, rows: list[int]) -> dict[str, Tensor]:
        return {"id_embeds": self.embeddings[rows], "labels": self.labels[rows]}


class LongTailTrainer(DetectorTrainer):
    """A `Trainer` for `LongTailDetector`, with the data arguments of `IDLikeTrainer`.

    Without `outlier_dataset`, outliers are mined from the training photos.
    """

    args: LongTailTrainingArguments
    model: LongTailDetector
    data: LongTailData
    optimizer: Any

    def __init__(self, model: LongTailDetector, args: LongTailTrainingArguments | None = None, **kwargs: Any) -> None:
        args = args or LongTailTrainingArguments()
        if not isinstance(model, LongTailDetector) or not isinstance(args, LongTailTrainingArguments):
            raise InputError("LongTailTrainer takes a LongTailDetector and LongTailTrainingArguments.")
        if args.outlier_exposure and model.config.outlier_class:
            raise InputError("Outlier exposure contradicts the outlier class. Set outlier_class=False in the config.")
        super().__init__(model, args, **kwargs)
        if self.outlier_dataset is not None and not any(self._outlier_weights().values()):
            warn("Every term that uses outliers is turned off, so the given ones are not used.")
            self.outlier_dataset = None

    def _split(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A fifth of each head and middle class is held out. The tail has no photo to spare."""
        names = self.model.class_names
        groups = np.array(class_groups(np.bincount(labels, minlength=len(names)).tolist(), names))
        held_out = split_shots(labels, names, None, self.args.seed).held_out
        held_out = held_out[groups[labels[held_out]] != TAIL]
        return np.setdiff1d(np.arange(len(labels)), held_out), held_out

    def _encode(self, photos: TrainingPhotos) -> LongTailData:
        args, names, labels = self.args, self.model.class_names, torch.as_tensor(photos.shots.labels)
        class_texts = self.model._current_head(shared=True).zero_shot
        embeddings, held_out = (
            part.embeddings(self._embedder, shared=True) for part in (photos.shots, photos.held_out)
        )
        outliers = embeddings[:0]
        examples: list[dict[str, Any]] = []
        if photos.outliers:
            outliers = photos.outliers.embeddings(self._embedder, shared=True)
        elif any(self._outlier_weights().values()):
            rows = split_shots(labels.numpy(), names, MINED_PHOTOS_A_CLASS, args.seed, warn_if_short=False).shots
            mined: MinedCrops = photos.mine(rows, self._embedder, class_texts, args.crops, args.keep, args.seed)
            outliers = mined.outlier_embeddings.flatten(0, 1)
            examples = [example | {"id": []} for example in mined.examples(labels[rows])]
        groups = torch.tensor(class_groups(photos.counts, names))
        return LongTailData(photos, embeddings, labels, groups, held_out, outliers, examples)

    def _start(self) -> None:
        data, head = self.data, self.model.head
        counts = data.labels.bincount()
        if self.args.warm_start and not head.groups:
            sums = torch.zeros_like(head.zero_shot).index_add_(0, data.labels, data.embeddings)
            self.model.network.warm_start(
                head.zero_shot, self.model.backbone.embed_blank(), sums / counts[:, None], head.scale
            )
        head.counts, head.groups = data.photos.counts, data.groups.tolist()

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

    def _outlier_weights(self) -> dict[str, float]:
        args = self.args
        gamma = args.gamma if self.model.config.outlier_class else 0.0
        return {
            "loss_outlier": gamma,
            "loss_exposure": args.outlier_exposure,
            "loss_tail": args.alpha,
            "loss_head": args.beta,
        }

    def _loss_terms(self, model: torch.nn.Module, inputs: dict[str, Tensor]) -> dict[str, tuple[float, Tensor]]:
        args, labels = self.args, inputs["labels"]
        # Drawn from torch's global generator, which checkpoints keep and every process seeds alike.
        outliers = self.data.outliers[torch.randperm(len(self.data.outliers))[: args.outlier_batch_size]]
        output = model(image_embeds=torch.cat([inputs["id_embeds"], outliers.to(labels.device)]))
        (logits, outlier_logits), (features, outlier_features) = (
            both.split([len(labels), len(outliers)]) for both in (output.logits, output.features)
        )
        groups = self.data.groups.to(labels.device)
        in_tail, head_features = groups[labels] == TAIL, features[groups[labels] == HEAD]
        place_in_tail, prototypes = (groups == TAIL).cumsum(0) - 1, self.model.network.prototypes[groups == TAIL]
        if len(head_features):
            head_features = head_features[torch.randint(len(head_features), (len(outliers),))]
        terms = {
            "loss_outlier": lambda: losses.outlier_class_loss(outlier_logits),
            "loss_exposure": lambda: losses.outlier_exposure_loss(outlier_logits),
            "loss_tail": lambda: losses.tail_loss(
                features[in_tail], place_in_tail[labels[in_tail]], prototypes, outlier_features, args.temperature
            ),
            "loss_head": lambda: losses.head_loss(outlier_features, head_features, args.margin),
        }
        weighted = {name: (weight, terms[name]()) for name, weight in self._outlier_weights().items() if weight}
        return {"loss_in": (1.0, cross_entropy(logits, labels)), **weighted}

    def _finish(self, head: LongTailHead) -> None:
        data, tpr = self.data, self.args.tpr
        photos, set_threshold = data.held_out, conformal_threshold
        if len(photos) < photos_needed(tpr):
            warn(
                f"Only {len(photos)} photos of head and middle classes are held out, and the threshold needs "
                f"{photos_needed(tpr)}. It is estimated, with no guarantee. Run `calibrate` on new photos."
            )
            photos, set_threshold = photos if len(photos) >= 5 else data.embeddings, estimated_threshold
        head.thresholds = {name: set_threshold(head.score(photos, name), tpr) for name in head.scores()}
        assert head.training
        uncovered = np.setdiff1d(range(len(head.counts)), np.asarray(data.photos.held_out.labels))
        if len(uncovered) and head.thresholds[DEFAULT].guaranteed:
            left_out = [self.model.class_names[k] for k in uncovered]
            head.thresholds = {name: replace(each, without=left_out) for name, each in head.thresholds.items()}
        head.training["crops"] = data.crop_examples
        head.training["settings"]["outliers"] = f"{len(data.outliers)} {'given' if data.photos.outliers else 'mined'}"

    def _settings(self) -> dict[str, Any]:
        model = {name: getattr(self.model.config, name) for name in ("outlier_class", "tau", "hidden_size")}
        in_effect = {"gamma": self._outlier_weights()["loss_outlier"]}
        return model | {name: getattr(self.args, name) for name in RECORDED_ARGUMENTS} | in_effect

    def _start_facts(self) -> Any:
        # The cosine schedule makes every step depend on the run's length.
        return self.model.config.to_dict(), self.args.max_steps, self.args.num_train_epochs
