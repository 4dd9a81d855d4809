"""The long-tail model: its network, its head and its files."""

import copy
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, Self, Unpack

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from ..analysis.detector import MeasurableDetector
from ..analysis.summary import card_figures
from ..backbones.base import TEMPLATE, Backbone
from ..backbones.loading import DEFAULT_BACKBONE, open_backbone, saved_backbone
from ..backbones.options import BackboneOptions, LoadOptions
from ..backbones.precision import ambient_dtype
from ..data.labels import class_texts, warn_of_weak_names
from ..detection.head import DEFAULT
from ..detection.memory import Memory
from ..detection.policy import ThresholdPolicy
from ..errors import InputError
from ..formats.detectors import long_tail_records
from ..hub.cards import write_card
from ..hub.formats import CARD
from ..hub.shareable import Shareable
from ..hub.weights import reading_detector, write_examples, write_weights
from .config import LongTailConfig
from .head import LongTailHead
from .network import LongTailNetwork


@dataclass
class LongTailOutput(ModelOutput):
    logits: Tensor | None = None  # [N, k + 1], or [N, k] without the outlier class; not calibrated
    features: Tensor | None = None  # [N, D]
    prototypes: Tensor | None = None  # [k, D], of the tail loss; only with `output_prototypes`


class LongTailDetector(MeasurableDetector[LongTailHead], Shareable, nn.Module):
    """A detector for classes of very unequal size. Start with `from_backbone` or `from_pretrained`."""

    def __init__(self, backbone: Backbone, config: LongTailConfig) -> None:
        super().__init__()
        self.config = config
        self._backbone = backbone
        self.network = self.new_network()
        self._fitted_head: LongTailHead | None = None
        self._photo_digests: list[str] | None = []
        """Of the photos that it was trained on. None where it came without its examples."""

    @property
    def has_examples(self) -> bool:
        """Whether the model came with the hashes of its photos, by which it leaves them out of a test."""
        return self._photo_digests is not None

    @property
    def _memory(self) -> Memory:
        return Memory(self.head, set(self._photo_digests or ()))

    @property
    def _head(self) -> LongTailHead | None:
        return self._fitted_head

    def _set_head(self, head: LongTailHead) -> None:
        self._fitted_head = head

    @torch.no_grad()
    def _current_head(self, distributed: bool = False) -> LongTailHead:
        """When the network or tau has changed, the thresholds lapse."""
        head = self._head or self._untrained_head(distributed)
        if self._differs_from(head):
            head = replace(head, tau=self.config.tau, network=self._snapshot())
            head = replace(head, thresholds={}, policy=ThresholdPolicy(), reference=None, results=None)
        self._set_head(head)
        return head

    def _differs_from(self, head: LongTailHead) -> bool:
        pairs = zip(self.network.parameters(), head.network.parameters(), strict=True)
        return head.tau != self.config.tau or not all(torch.equal(own.cpu(), copied) for own, copied in pairs)

    @property
    def threshold(self) -> float | None:
        """Of the default score. There is none once the network or tau has changed."""
        if self._head is not None and self._differs_from(self._head):
            return None
        return super().threshold

    def _untrained_head(self, distributed: bool) -> LongTailHead:
        texts = class_texts(self.config.class_names, self.config.readable_names)
        return LongTailHead(
            tau=self.config.tau,
            outlier_class=self.config.outlier_class,
            network=self._snapshot(),
            scale=self.backbone.scale,
            zero_shot=self.backbone.embed_names(texts, TEMPLATE, distributed),
            counts=[1] * len(texts),
            groups=[],
        )

    def _snapshot(self) -> LongTailNetwork:
        return copy.deepcopy(self.network).requires_grad_(False).cpu()

    def _restore(self, folder: Path, with_examples: bool) -> None:
        with reading_detector(folder) as (weights, tensors, record):
            self.network.load_state_dict(weights)
            record, examples = long_tail_records(folder, record, with_examples)
            head = LongTailHead.from_saved(self._snapshot(), tensors["zero_shot"], record)
            if examples and head.training:
                head = replace(head, training=head.training | {"crops": examples["crops"]})
            self._set_head(head)
            self._photo_digests = examples["digests"] if examples else None

    def new_network(self) -> LongTailNetwork:
        """An untrained one, as the config describes it."""
        config, classes, size = self.config, len(self.config.class_names), self.backbone.embedding_size
        return LongTailNetwork(size, config.hidden_size, classes, classes + config.outlier_class, config.init_seed)

    @classmethod
    def from_backbone(
        cls,
        backbone: str | os.PathLike[str] | nn.Module | None,
        config: LongTailConfig,
        **options: Unpack[BackboneOptions],
    ) -> Self:
        """A new model, to train.

        Args:
            backbone: A Hub id, a folder or a model in memory; with None, SigLIP.
            config: The classes and settings.
            **options: Those of `BackboneOptions`.

        Returns:
            An untrained model.

        Raises:
            InputError: The backbone is no CLIP or SigLIP.
        """
        warn_of_weak_names(config.class_names, config.readable_names)
        loaded = open_backbone(DEFAULT_BACKBONE if backbone is None else backbone, **options)
        loaded.warn_if_unreadable(class_texts(config.class_names, config.readable_names))
        return cls(loaded, config.on(loaded))

    @classmethod
    def _read_files(
        cls,
        folder: Path,
        *,
        backbone: str | os.PathLike[str] | nn.Module | None,
        inference_only: bool,
        with_examples: bool,
        **options: Unpack[LoadOptions],
    ) -> Self:
        config = LongTailConfig.read(folder)
        with saved_backbone(config, backbone, inference_only, **options) as loaded:
            model = cls(loaded, config)
            model._restore(folder, with_examples)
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

    def update(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raises an `InputError` that says what to do instead."""
        raise InputError(
            "A long-tail model takes no updates. Put the new photos into its class folders, or with its --outliers, "
            "and run `longtail train` again: it learns every photo, and the earlier ones come from the cache."
        )

    def forward(
        self, pixel_values: Tensor | None = None, image_embeds: Tensor | None = None, output_prototypes: bool = False
    ) -> LongTailOutput:
        """The network's outputs, for training.

        Args:
            pixel_values: Preprocessed pixels [N, 3, H, W].
            image_embeds: Or unit-length embeddings [N, D].
            output_prototypes: Also give those of the tail loss.

        Returns:
            `logits` before their calibration, and `features`.
        """
        if pixel_values is not None and image_embeds is None:
            image_embeds = self.backbone.embed_pixels(pixel_values, ambient_dtype(self.backbone.device))
        elif pixel_values is not None or image_embeds is None:
            raise InputError("Pass either pixel_values or image_embeds.")
        features, logits = self.network(image_embeds.to(self.network.prototypes))
        prototypes = self.network.prototypes.clone() if output_prototypes else None
        return LongTailOutput(logits=logits, features=features, prototypes=prototypes)

    def _write_files(self, folder: Path, name: str, repo_id: str | None) -> None:
        head = self._current_head()
        self.config.write(folder)
        if self.has_examples:
            examples = {"digests": self._photo_digests, "crops": (head.training or {}).get("crops", [])}
            head = replace(head, examples_digest=write_examples(folder, ({}, examples)))
        write_weights(folder, head.network.state_dict(), ({"zero_shot": head.zero_shot}, head.record()))
        write_card(
            folder / CARD,
            template="longtail/card.md",
            name=name,
            repo_id=repo_id,
            config=self.config,
            tags=["out-of-distribution-detection", "long-tail"],
            threshold=head.thresholds.get(DEFAULT),
            training=head.training,
            results=head.results,
            measured=card_figures,
        )
