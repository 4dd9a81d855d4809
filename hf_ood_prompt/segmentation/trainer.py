"""Base training, on feature maps from the cache."""

import time
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from .. import defaults
from ..data.tables import header_key
from ..distributed import map_shares
from ..errors import InputError, quoted, warn
from ..training.arguments import BaseTrainingArguments
from ..training.base import BaseTrainer
from .features import Features
from .losses import balancing_weights
from .modeling import FewShotSegmenter
from .photos import MaskedPhotos


@dataclass
class SegmenterTrainingArguments(BaseTrainingArguments):
    """`TrainingArguments`, and the following.

    Args:
        mirror: Train on mirrored photos too. Turn it off where left and right are different classes.
        channel_dropout: The share of the backbone's channels that each step leaves out.
        class_balance: A pixel weighs its class's pixel count to the power of minus this.
        skip_unreadable: Leave out photos that cannot be read, instead of stopping.
    """

    mirror: bool = True
    channel_dropout: float = 0.15
    class_balance: float = 0.5

    # Other defaults than the parent's.
    num_train_epochs: float = defaults.SEGMENTER_EPOCHS
    per_device_train_batch_size: int = 4
    learning_rate: float = 2e-3
    weight_decay: float = 0.05
    warmup_steps: float = 0.05
    max_grad_norm: float = 1.0
    metric_for_best_model: str | None = None

    def __post_init__(self) -> None:
        if self.load_best_model_at_end:
            self.metric_for_best_model = self.metric_for_best_model or "base_iou"
        super().__post_init__()
        self._check_weights("channel_dropout", "class_balance")
        if self.channel_dropout >= 1:
            raise InputError(f"channel_dropout is a share under 1, not {self.channel_dropout}.")


class SegmenterTrainer(BaseTrainer):
    """Trains a `FewShotSegmenter` on its base classes. Data sets are as `load_masked_images` takes them."""

    refused_options = ("compute_loss_func", "compute_metrics", "preprocess_logits_for_metrics")

    def __init__(self, model: FewShotSegmenter, args: SegmenterTrainingArguments, **kwargs: Any) -> None:
        if not isinstance(args, SegmenterTrainingArguments):
            raise InputError(f"args must be SegmenterTrainingArguments, not {type(args).__name__}.")
        if model.config.adapted:
            raise InputError("This model is adapted. Train the base model further, and adapt it again.")
        super().__init__(model=model, args=args, **kwargs)
        self._reader = model._reader()

    def _checked_photos(self, data: Any) -> MaskedPhotos:
        return MaskedPhotos.of(data, self.model.config.legend, self.args.skip_unreadable, distributed=True)

    @cached_property
    def data(self) -> MaskedPhotos:
        if self.train_dataset is None:
            raise InputError("There is nothing to train on. Give the trainer a train_dataset.")
        photos, config = self._checked_photos(self.train_dataset), self.model.config
        counts = dict(zip(config.class_names, photos.pixel_counts.sum(0), strict=True))
        if not any(counts[name] for name in config.base):
            raise InputError(f"No mask of {photos.name!r} shows a base class. Check the list of classes.")
        if absent := [name for name, count in counts.items() if not count]:
            warn(
                f"No mask shows {quoted(absent)}. Check that {config.class_names[0]!r}, the first class listed, "
                "has the mask value 0. A base class is only learned from masks that show it. If a class has the value "
                f"{defaults.IGNORED}, which is otherwise ignored, list the classes as lines of value,name."
            )
        if config.background is None and (named := [name for name in config.base if header_key(name) == "background"]):
            warn(f"{named[0]!r} is trained as a base class. If it stands for all else, name it with --background.")
        return photos

    @cached_property
    def _eval_sets(self) -> MaskedPhotos | None:
        return None if self.eval_dataset is None else self._checked_photos(self.eval_dataset)

    def _start(self) -> None:
        photos, config, _ = self.data, self.model.config, self._eval_sets
        table = config.target_table[: len(config.class_names)]
        counts = torch.from_numpy(np.bincount(table, photos.pixel_counts.sum(0), len(config.output_ids)))
        self._class_weights = balancing_weights(counts, self.args.class_balance).to(self.args.device)
        self.model._record["results"] = None

        def fill_cache(rows: range) -> list[None]:
            return [None for _ in self._reader.read(photos.select(rows).images, "Encoding")]

        map_shares(fill_cache, len(photos), distributed=True)

    def get_train_dataloader(self) -> DataLoader:
        rows: Any = [{"rows": row} for row in range(len(self.data))]
        return self.accelerator.prepare(DataLoader(rows, self.args.per_device_train_batch_size, shuffle=True))

    def _augmented(self, row: int, features: Features) -> tuple[Features, Tensor]:
        """Drawn from the seed, the step and the photo alone, so that a resumed run repeats it."""
        rng, dropout = np.random.default_rng([self.args.seed, self.state.global_step, row]), self.args.channel_dropout
        targets = self.model._targets(self.data.mask(row), features)
        if self.args.mirror and rng.random() < 0.5:
            features, targets = features.mirrored(), targets.flip(-1)
        kept = (torch.from_numpy(rng.random((each.shape[1], 1, 1)) >= dropout) for each in features.maps)
        maps = [each * (keep.to(each) / (1 - dropout)) for each, keep in zip(features.maps, kept, strict=True)]
        return Features(maps, features.photo), targets

    def _loss_terms(self, model: torch.nn.Module, inputs: Any) -> dict[str, tuple[float, Tensor]]:
        rows, by_shape = inputs["rows"].tolist(), defaultdict(list)
        for row, features in zip(rows, self._reader.read(self.data.select(rows).images), strict=True):
            by_shape[features.size].append(self._augmented(row, features))
        all_logits = model([Features.joined([features for features, _ in alike]) for alike in by_shape.values()])
        losses, weights = [], []
        for logits, alike in zip(all_logits, by_shape.values(), strict=True):
            targets = torch.cat([targets for _, targets in alike]).to(logits.device)
            losses.append(cross_entropy(logits.float(), targets, self._class_weights, ignore_index=-1, reduction="sum"))
            weights.append(self._class_weights[targets[targets >= 0]].sum())
        return {"loss_pixels": (1, torch.stack(losses).sum() / torch.stack(weights).sum().clamp(min=1e-6))}

    def _settings(self) -> dict[str, Any]:
        names = ("seed", "per_device_train_batch_size", "learning_rate", "mirror", "channel_dropout", "class_balance")
        return {name: getattr(self.args, name) for name in names} | {"dtype": str(self.model.backbone.dtype)[6:]}

    def _run_facts(self) -> Any:
        return self._settings(), self.model.config.to_dict(), self.data.digests, self.args.world_size

    def _conclude(self) -> None:
        settings = self._settings() | {"steps": self.state.global_step, "unreadable_photos_skipped": self.data.skipped}
        self.model._record["training"] = {"photos": len(self.data), "settings": settings}
        if self._eval_sets:
            self.model._record["results"] = self.model._evaluate(self._eval_sets).summary()

    def _results_text(self) -> str | None:
        return self.model._results_text()

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        raise InputError("A whole set's logits would not fit in memory. Use the model's own predict or evaluate.")

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """The base classes' mean IoU, as `eval_base_iou`."""
        start, photos = time.perf_counter(), self._eval_sets
        if eval_dataset is not None:
            photos = self._checked_photos(eval_dataset)
        if photos is None:
            raise InputError("There is nothing to evaluate on. Give an eval_dataset.")
        figures = {"base_iou": self.model._evaluate(photos).summary()["base_iou"] or 0.0}
        figures["runtime"] = round(time.perf_counter() - start, 4)
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in figures.items()}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics
