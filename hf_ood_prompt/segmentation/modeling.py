"""The few-shot segmenter."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self, Unpack

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..backbones.feature_maps import FeatureBackbone
from ..backbones.loading import (
    DEFAULT_FEATURE_BACKBONE,
    check_backbone,
    note_new_place,
    open_feature_backbone,
    saved_source,
)
from ..backbones.options import BackboneOptions, LoadOptions
from ..data.loading import Data
from ..defaults import IGNORED, SEGMENTER_SHOTS
from ..detection.prediction import raise_unreadable
from ..errors import InputError, check_choice, check_range, warn
from ..formats.segmenter import SavedSegmenter, read_segmenter, write_segmenter
from ..hub.cards import write_card
from ..hub.formats import CARD
from ..hub.shareable import Shareable
from ..hub.weights import reading_detector
from ..images.decoding import ImageSource, UnreadableImageError
from ..images.sources import Images, each_image, image_sources
from .adaptation import STEPS, Tuner
from .config import SegmenterConfig
from .decoder import Decoder
from .evaluation import SegmentationEvaluation, card_figures, summary_text
from .features import FeatureReader, Features
from .map_fusion import MapFusion
from .masks import palette_image
from .novel import NovelHead
from .photos import MaskedPhotos
from .resampling import best_class_at, mask_at
from .shots import choose_support
from .support import Support

MAX_SHOTS = 100
WARMED_UP = "warmed_up."


class _Transduction(NamedTuple):
    support: Support
    warmed_up: NovelHead


class FewShotSegmenter(Shareable, nn.Module):
    """Segments base classes, and learns new ones from a few masks. Start with `from_backbone` or `from_pretrained`."""

    def __init__(self, backbone: FeatureBackbone, config: SegmenterConfig) -> None:
        super().__init__()
        self.backbone, self.config = backbone, config
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.init_seed)
            self.fusion = MapFusion(backbone.channels, backbone.semantic_level, config.width)
            self.decoder = Decoder(config)
            self.novel = NovelHead(config, backbone.channels[backbone.semantic_level]) if config.adapted else None
        if config.adapted:
            self.fusion.requires_grad_(False)
            self.decoder.requires_grad_(False)
        self._record: dict[str, Any] = {"training": None, "adaptation": None, "results": None}
        self._transduction: _Transduction | None = None
        self._support_digests: list[str] = []

    @classmethod
    def from_backbone(
        cls,
        backbone: str | os.PathLike[str] | nn.Module | None,
        config: SegmenterConfig,
        **options: Unpack[BackboneOptions],
    ) -> Self:
        """A new model, to train on the base classes.

        Args:
            backbone: A DINOv2, ResNet, CLIP or SigLIP model: its Hub id, folder or itself. With None, DINOv2-small.
            config: The classes and settings.
            **options: Those of `BackboneOptions`.

        Returns:
            An untrained model.

        Raises:
            InputError: The backbone is of another family.
        """
        loaded = open_feature_backbone(DEFAULT_FEATURE_BACKBONE if backbone is None else backbone, **options)
        return cls(loaded, replace(config.on(loaded), adapted=False)).to(loaded.device)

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
        """There is no text tower for `inference_only` to drop."""
        config = SegmenterConfig.read(folder)
        source, backbone_revision = saved_source(config, backbone)
        loaded = open_feature_backbone(source, revision=backbone_revision, **options)
        check_backbone(config, loaded)
        note_new_place(config, loaded)
        with torch.device("meta"):  # The config's sizes cost no memory before the weights have confirmed them.
            model = cls(loaded, config)
        with reading_detector(folder) as (weights, tensors, record):
            model.load_state_dict({name: weight.float() for name, weight in weights.items()}, assign=True)
            saved = read_segmenter(folder, tensors, record, with_examples)
            model._record = saved.record
            model._support_digests = saved.digests
            if saved.support:
                warmed_up: Any = copy.deepcopy(model.novel)
                warmed_up.load_state_dict({name: saved.support[WARMED_UP + name] for name in warmed_up.state_dict()})
                model._transduction = _Transduction(Support.from_tensors(saved.support), warmed_up)
        return model.to(loaded.device).eval()

    @property
    def class_names(self) -> list[str]:
        """By their value in predicted masks."""
        return self.config.class_names

    def forward(self, batches: list[Features]) -> list[Tensor]:
        """The logits, for training.

        Args:
            batches: Feature maps of photos, in batches of one shape.

        Returns:
            For each batch [N, classes, H, W], in the order of `config.output_ids`.
        """
        scenes = (self.decoder.scene(self.fusion(features)) for features in batches)
        return [self.novel(self.decoder, scene) if self.novel else self.decoder(scene) for scene in scenes]

    def _reader(self, use_cache: bool = True) -> FeatureReader:
        return FeatureReader(self.backbone, self.config.pixels, use_cache)

    def _targets(self, mask: np.ndarray, features: Features) -> Tensor:
        """[1, H, W]: the logit that each cell of the pixel map trains."""
        return torch.from_numpy(self.config.target_table[mask_at(mask, features.size)])[None]

    @torch.inference_mode(False)
    def adapt(
        self,
        data: Data,
        novel: Iterable[str] | None = None,
        *,
        class_names: Sequence[str] | str | os.PathLike[str] | None = None,
        shots: int = SEGMENTER_SHOTS,
        seed: int = 0,
        recipe: str = "default",
        novel_to_base: bool = True,
        keep_support: str = "local",
        eval_dataset: Data | None = None,
        skip_unreadable: bool = False,
    ) -> Self:
        """Add novel classes, from a few masks each.

        Args:
            data: Photos with masks. Only the novel pixels' labels are used.
            novel: The classes to add. By default, those left out of base training.
            class_names: The classes of these masks, or their file, where they are not the model's.
            shots: Photos for each novel class.
            seed: Of their draw.
            recipe: "default", or "paper" for the published adaptation.
            novel_to_base: Whether novel prompts attend to the base ones.
            keep_support: Where the support's feature maps go, which transduction needs and from which the photos can be
                recovered: "local" (with the examples, which a push leaves out), "everywhere" or "nowhere".
            eval_dataset: Photos with masks to measure on, for the card.
            skip_unreadable: Count and skip corrupt images, instead of stopping.

        Returns:
            A new model. This one is unchanged.

        Raises:
            InputError: This is no trained base model, or no mask shows a class.
        """
        if self.config.adapted:
            raise InputError("This model is adapted already. Adapt the base model again, with all novel classes.")
        if not self._record["training"]:
            raise InputError("This model is untrained. Train it on the base classes first, with SegmenterTrainer.")
        check_choice("keep_support", keep_support, ["local", "everywhere", "nowhere"])
        check_range("shots", shots, 1, MAX_SHOTS)
        config = self.config.with_novel(novel, class_names, recipe=recipe, novel_to_base=novel_to_base, init_seed=seed)
        photos, held_out = (
            None if each is None else MaskedPhotos.of(each, config.legend, skip_unreadable)
            for each in (data, eval_dataset)
        )
        assert photos is not None
        added = dict(zip(config.added, config.ids(config.added), strict=True))
        model = type(self)(self.backbone, config).to(self.decoder.prompts.device).eval()
        model.load_state_dict(self.state_dict(), strict=False)
        model._record["training"] = self._record["training"]
        model._learn(photos.select(choose_support(photos, added, shots, seed)), shots)
        model._record["adaptation"]["keep_support"] = keep_support
        if keep_support == "nowhere":
            model._transduction = None
        if held_out:
            model._record["results"] = model._evaluate(held_out).summary()
        return model

    @torch.no_grad()
    def _learn(self, photos: MaskedPhotos, shots: int) -> None:
        assert self.novel is not None
        encoded = enumerate(self._reader().read(photos.images, "Encoding"))
        support = Support.of((self.fusion(each), self._targets(photos.mask(row), each)) for row, each in encoded)
        self.novel.start_from(self.decoder, *(mean.to(self.novel.prompts) for mean in support.novel_means(self.config)))
        self._transduction = _Transduction(support, Tuner(self.config, self.decoder, support, shots).fit(self.novel))
        self._record["adaptation"] = {"photos": len(photos), "shots": shots, "steps": STEPS}
        self._support_digests = [photo for photo, _ in photos.digests]

    def predict(self, images: Images, *, transductive: bool = False) -> list[Image.Image]:
        """Give every pixel a class.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.
            transductive: First tune the prompts on each image, on its own. Far slower.

        Returns:
            For each image, a palette image of its upright size whose indices are class ids. 255 is none of the classes.

        Raises:
            UnreadableImageError: An image cannot be read.
        """
        return raise_unreadable(self.predict_each(image_sources(images), transductive=transductive))

    def predict_each(
        self, images: Images, *, transductive: bool = False
    ) -> Iterator[tuple[ImageSource, Image.Image | UnreadableImageError]]:
        """Stream any number of images in flat memory. An unreadable one comes with its error, and the rest go on.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.
            transductive: First tune the prompts on each image, on its own. Far slower.

        Returns:
            Each image as it was given, with its result or its error.
        """
        tuner = self._tuner() if transductive else None
        photos = self._reader(use_cache=False).stream(each_image(images, keep_going=True), "Segmenting")
        return (
            (source, photo if isinstance(photo, UnreadableImageError) else palette_image(self._mask(*photo, tuner)))
            for source, photo in photos
        )

    @torch.inference_mode(False)
    def _tuner(self) -> Tuner:
        if not self.config.adapted:
            raise InputError("Transduction tunes an adapted model, and this is a base model. Adapt it first.")
        if not self._transduction:
            raise InputError(
                "Transduction needs the support, which this model was saved, pushed or opened without. Use the folder "
                "that it was adapted into, or a copy that was pushed with --with-examples."
            )
        return Tuner(self.config, self.decoder, self._transduction.support, self._record["adaptation"]["shots"])

    @torch.inference_mode(False)
    @torch.no_grad()
    def _mask(self, features: Features, shape: tuple[int, int], tuner: Tuner | None) -> np.ndarray:
        if tuner and self._transduction:
            scene = self.decoder.scene(self.fusion(features))
            logits = tuner.transduce(self._transduction.warmed_up, scene)(self.decoder, scene)
        else:
            (logits,) = self([features])
        values = np.array(self.config.output_ids, dtype=np.uint8)
        # The internal background stands for the classes still to be learned.
        possible = np.flatnonzero((values != IGNORED) | bool(self.config.unlearned))
        return values[possible][best_class_at(logits[0, possible.tolist()].float(), shape)]

    def evaluate(
        self, data: Data, *, transductive: bool = False, skip_unreadable: bool = False
    ) -> SegmentationEvaluation:
        """Measure the IoU of base and novel classes.

        Args:
            data: Photos with masks.
            transductive: First tune the prompts on each image, on its own. Far slower.
            skip_unreadable: Count and skip corrupt images, instead of stopping.

        Returns:
            The figures.

        Raises:
            InputError: A mask does not fit its photo or the classes.
        """
        tuner = self._tuner() if transductive else None
        photos = MaskedPhotos.of(data, self.config.legend, skip_unreadable)
        if not self._rows_beyond_support(photos):
            raise InputError("All these photos are the model's support, so they cannot test it. Give other photos.")
        return self._evaluate(photos, tuner)

    def _rows_beyond_support(self, photos: MaskedPhotos) -> list[int]:
        shots = set(self._support_digests)
        return [row for row, (photo, _) in enumerate(photos.digests) if photo not in shots]

    def _evaluate(self, photos: MaskedPhotos, tuner: Tuner | None = None) -> SegmentationEvaluation:
        rows = self._rows_beyond_support(photos)
        if not rows:  # An adaptation must not fail at its end.
            warn("All these photos are the model's support, so the figures are too good. Test on other photos.")
        elif len(rows) < len(photos):
            warn(f"{len(photos) - len(rows)} of these photos are the model's support, and are left out of the figures.")
            photos = photos.select(rows)
        evaluation = SegmentationEvaluation(self.config, photos, transductive=tuner is not None)
        for row, (_, photo) in enumerate(self._reader().stream(photos.images, "Segmenting")):
            if isinstance(photo, UnreadableImageError):
                raise photo
            evaluation.add(row, self._mask(*photo, tuner))
        return evaluation

    def _results_text(self) -> str | None:
        return summary_text(self._record["results"]) if self._record["results"] else None

    def _saved(self) -> SavedSegmenter:
        saved = SavedSegmenter(self._record, digests=self._support_digests)
        if self._transduction:
            support, warmed_up = self._transduction
            saved.support = support.tensors() | warmed_up.state_dict(prefix=WARMED_UP)
        return saved

    def _disclosure(self) -> list[str]:
        if not self._saved().ships_support:
            return []
        return [
            "This model was adapted with --keep-support everywhere. It holds the masks and feature maps of "
            f"{self._record['adaptation']['photos']} photos, from which those can be recovered at low resolution."
        ]

    def _write_files(self, folder: Path, name: str, repo_id: str | None) -> None:
        self.config.write(folder)
        saved = self._saved()
        write_segmenter(folder, self.state_dict(), saved)
        write_card(
            folder / CARD,
            template="segmentation/card.md",
            name=name,
            repo_id=repo_id,
            config=self.config,
            tags=["few-shot", "semantic-segmentation", "visual-prompting"],
            settings=self.config,
            measured=card_figures,
            ships_support=saved.ships_support,
            **self._record,
        )
