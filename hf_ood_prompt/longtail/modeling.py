"""The long-tail model: its config, its head and its files."""

import copy
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from ..backbones.base import TEMPLATE, Backbone
from ..backbones.loading import DEFAULT_BACKBONE, open_backbone, saved_backbone
from ..backbones.precision import ambient_dtype
from ..data.labels import class_texts, readable_names_of, warn_of_weak_names
from ..detection import scores
from ..detection.detector import Detector
from ..detection.head import DEFAULT, Head
from ..errors import InputError, check_range
from ..hub.cards import write_card
from ..hub.configs import ModelConfig
from ..hub.formats import CARD
from ..hub.shareable import Shareable
from ..hub.transfer import locate_model
from ..hub.weights import reading_detector, write_weights
from ..mining.miner import MAX_SEED
from .losses import GROUP_NAMES, calibrated
from .network import LongTailNetwork

MAX_HIDDEN_SIZE = 8192


@dataclass
class LongTailConfig(ModelConfig):
    """Args:
    class_names: The k classes, in the order of the logits.
    outlier_class: A k+1-th output for outliers, which gives the score. Without it, the score is MSP.
    tau: The strength of logit calibration, which lifts rare classes at inference; 0 turns it off.
    hidden_size: The width of the residual adapter.
    readable_names: What the text encoder reads for a class, by class name.
    """

    method = "longtail"

    outlier_class: bool = True
    tau: float = 1.0
    hidden_size: int = 128
    readable_names: dict[str, str] = field(default_factory=dict)
    init_seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.readable_names = readable_names_of(self.class_names, self.readable_names)
        check_range("hidden_size", self.hidden_size, 1, MAX_HIDDEN_SIZE)
        check_range("The seed", self.init_seed, 0, MAX_SEED)
        if not 0 <= self.tau < 100:
            raise InputError(f"tau must be 0 or a small positive number, not {self.tau!r}.")
        if len(self.class_names) < 2 and not self.outlier_class:
            raise InputError("Without the outlier class, the score compares classes, so it needs at least two.")


@dataclass(kw_only=True)
class LongTailHead(Head):
    recorded = (*Head.recorded, "counts", "groups", "tau", "outlier_class")

    tau: float
    outlier_class: bool
    network: LongTailNetwork
    counts: list[int]
    """Of each class's photos, held-out ones included."""
    groups: list[int]
    """Each class's index into GROUP_NAMES; empty before training."""

    def training_logits(self, embeddings: Tensor) -> Tensor:
        return self.network(embeddings)[1]

    def _calibrated(self, embeddings: Tensor) -> Tensor:
        return calibrated(self.training_logits(embeddings), torch.tensor(self.counts), self.tau)

    def class_logits(self, embeddings: Tensor) -> Tensor:
        return self._calibrated(embeddings)[:, : len(self.counts)]

    def default_score(self, embeddings: Tensor) -> Tensor:
        """The log-odds against the outlier class, which rank as the paper's -P(outlier) but do not round to 0."""
        logits = self._calibrated(embeddings)
        if self.outlier_class:
            return scores.log_odds(logits[:, :-1], logits[:, -1:])
        return scores.max_softmax(logits)

    def class_groups(self) -> dict[str, list[int]]:
        return {
            name: [k for k, own in enumerate(self.groups) if own == group] for group, name in enumerate(GROUP_NAMES)
        }


@dataclass
class LongTailOutput(ModelOutput):
    logits: Tensor | None = None  # [N, k + 1], or [N, k] without the outlier class; not calibrated
    features: Tensor | None = None  # [N, D]


class LongTailDetector(Detector, Shareable, nn.Module):
    """A detector for classes of very unequal size. Start with `from_backbone` or `from_pretrained`."""

    def __init__(self, backbone: Backbone, config: LongTailConfig) -> None:
        super().__init__()
        classes, size = len(config.class_names), backbone.embedding_size
        self.config, self._backbone = config, backbone
        self.network = LongTailNetwork(
            size, config.hidden_size, classes, classes + config.outlier_class, config.init_seed
        )
        self._head: LongTailHead | None = None

    @classmethod
    def from_backbone(
        cls, backbone: str | os.PathLike[str] | nn.Module | None, config: LongTailConfig, **options: Any
    ) -> Self:
        """The arguments are those of `IDLikeCLIP.from_backbone`."""
        warn_of_weak_names(config.class_names, config.readable_names)
        loaded = open_backbone(DEFAULT_BACKBONE if backbone is None else backbone, **options)
        return cls(loaded, config.on(loaded))

    @classmethod
    def from_pretrained(
        cls,
        model_id: str | os.PathLike[str],
        *,
        revision: str | None = None,
        backbone: str | os.PathLike[str] | nn.Module | None = None,
        inference_only: bool = False,
        **options: Any,
    ) -> Self:
        """The arguments are those of `IDLikeCLIP.from_pretrained`."""
        folder = locate_model(model_id, revision, **options)
        config = LongTailConfig.read(folder)
        with (
            saved_backbone(config, backbone, inference_only, **options) as loaded,
            reading_detector(folder) as (weights, tensors, record),
        ):
            model = cls(loaded, config)
            model.network.load_state_dict(weights)
            model._head = LongTailHead(
                network=model._snapshot(),
                zero_shot=tensors["zero_shot"],
                **LongTailHead.fields_from(record),
            )
        return model.eval()

    @property
    def backbone(self) -> Backbone:
        return self._backbone

    @property
    def device(self) -> torch.device:
        return self.backbone.device

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        """The backbone is no submodule, so that checkpoints leave it out. The network stays in float32."""
        self.backbone.model._apply(fn)
        return super()._apply(lambda tensor: tensor.to(self.device), recurse)

    @property
    def class_names(self) -> list[str]:
        return self.config.class_names

    @property
    def head(self) -> LongTailHead:
        return self._current_head()

    def _snapshot(self) -> LongTailNetwork:
        return copy.deepcopy(self.network).requires_grad_(False).cpu()

    def _current_head(self, shared: bool = False) -> LongTailHead:
        """It holds a copy of the network. When that or tau has changed since, thresholds lapse."""
        if self._head is None:
            texts = class_texts(self.class_names, self.config.readable_names)
            self._head = LongTailHead(
                tau=self.config.tau,
                outlier_class=self.config.outlier_class,
                network=self._snapshot(),
                scale=self.backbone.scale,
                zero_shot=self.backbone.embed_names(texts, TEMPLATE, shared),
                counts=[1] * len(texts),
                groups=[],
            )
        pairs = zip(self.network.parameters(), self._head.network.parameters(), strict=True)
        if self._head.tau != self.config.tau or not all(torch.equal(own.cpu(), copied) for own, copied in pairs):
            self._head = replace(self._head, tau=self.config.tau, network=self._snapshot(), thresholds={}, results=None)
        return self._head

    def forward(self, pixel_values: Tensor | None = None, image_embeds: Tensor | None = None) -> LongTailOutput:
        if pixel_values is not None and image_embeds is None:
            image_embeds = self.backbone.embed_pixels(pixel_values, ambient_dtype(self.backbone.device))
        elif pixel_values is not None or image_embeds is None:
            raise InputError("Pass either pixel_values or image_embeds.")
        features, logits = self.network(image_embeds.to(self.network.prototypes))
        return LongTailOutput(logits=logits, features=features)

    def _write_files(self, folder: Path, name: str, repo_id: str | None) -> None:
        head = self.head
        self.config.write(folder)
        write_weights(folder, head.network.state_dict(), ({"zero_shot": head.zero_shot}, head.record()))
        write_card(
            folder / CARD,
            template="longtail.md",
            name=name,
            repo_id=repo_id,
            config=self.config,
            tags=["out-of-distribution-detection", "long-tail"],
            threshold=head.thresholds.get(DEFAULT),
            training=head.training,
            results=head.results,
        )
