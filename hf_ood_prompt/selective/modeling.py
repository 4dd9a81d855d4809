"""The selective zero-shot classifier."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Unpack

import numpy as np
import torch

from ..backbones.base import TEMPLATE, Backbone
from ..backbones.loading import DEFAULT_BACKBONE, open_backbone, saved_backbone
from ..backbones.options import BackboneOptions, LoadOptions
from ..data.labels import class_texts, names_in_use
from ..defaults import MAX_SEED
from ..detection.prediction import raise_unreadable
from ..embedding.embedder import ImageEmbedder
from ..embedding.image_set import ImageSet, warn_of_shared_photos, with_labels
from ..errors import InputError, check_choice, check_range, quoted
from ..formats.class_order import check_class_order
from ..hub.cards import write_card
from ..hub.configs import ModelConfig
from ..hub.formats import CARD
from ..hub.privacy import KNOWN_PHOTOS
from ..hub.shareable import Shareable
from ..hub.weights import reading_detector, write_weights
from ..images.decoding import ImageSource, UnreadableImageError
from ..images.sources import Images, each_image, image_sources
from ..metrics.selective import selective_metrics
from ..text import percent
from .attributes import AttributeTable, read_attributes
from .checks import check_new_rows, check_seen_rows
from .evaluation import OWN, SelectiveEvaluation, card_figures
from .head import AttributeHead, Reading, fit_heads
from .names import NameEvidence, name_directions
from .tuning import MIN_CLASSES, abstention_threshold, check_aim, cross_validate, residual_size

if TYPE_CHECKING:
    from ..data.loading import Data

Table = str | os.PathLike[str]


class SelectivePrediction(NamedTuple):
    """What a selective model says about one image."""

    label: str
    """The best candidate, spelled as in the table, also where the model abstains."""
    confidence: float
    """From -1 to 1. It is no probability."""
    abstained: bool
    attributes: list[str]
    """Those that most support the label, as many as `explain` asks for."""


@dataclass
class SelectiveConfig(ModelConfig):
    """`class_names` are the seen classes."""

    method = "selective"

    attribute_names: list[str]
    mix: float
    threshold: float
    uses_names: bool = False


class SelectiveZeroShot(Shareable):
    """Classifies photos of classes that only a table describes, or abstains. Start with `fit` or `from_pretrained`."""

    def __init__(
        self,
        backbone: Backbone,
        config: SelectiveConfig,
        head: AttributeHead,
        validation: tuple[np.ndarray, np.ndarray],
        training: dict[str, Any],
        names: NameEvidence | None = None,
    ) -> None:
        self.backbone, self.config = backbone, config
        self._head, self._validation, self._training = head, validation, training
        self._names = names
        self._directions: tuple[list[str], np.ndarray] = [], np.zeros(0)  # of the latest table

    @classmethod
    def fit(
        cls,
        photos: Data,
        attributes: Table,
        backbone: str | os.PathLike[str] | torch.nn.Module | None = None,
        *,
        coverage: float | None = None,
        risk: float | None = None,
        mix: float | None = None,
        seed: int = 0,
        recipe: str = "default",
        skip_unreadable: bool = False,
        **options: Unpack[BackboneOptions],
    ) -> Self:
        """Learn the attributes from the seen classes. The default aim is a coverage of 0.8.

        Args:
            photos: Labelled photos of the seen classes.
            attributes: The table of classes and their attributes, as a CSV file.
            backbone: A Hub id, a folder or a model in memory; with None, SigLIP.
            coverage: Aim to answer this share of images.
            risk: Or aim at this error rate among the answers.
            mix: Lambda, the weight of the residual confidence. By default it is chosen on held-out seen classes.
            seed: Of those folds.
            recipe: "default" also uses the class names, where they help. "paper" uses the attributes alone.
            skip_unreadable: Count and skip corrupt images, instead of stopping.
            **options: Those of `BackboneOptions`.

        Returns:
            The fitted model.

        Raises:
            InputError: The table lacks a class, or there are too few classes.
        """
        check_aim(coverage, risk)
        check_choice("recipe", recipe, ("default", "paper"))
        check_range("seed", seed, 0, MAX_SEED)
        if not 0 <= (mix or 0) <= 1:
            raise InputError(f"mix is a weight from 0 to 1, not {mix}.")
        photos, table = with_labels(photos), read_attributes(attributes)
        names = names_in_use(photos)
        if len(names) < MIN_CLASSES:
            raise InputError(
                f"Choosing the settings takes at least {MIN_CLASSES} seen classes, and there are {len(names)}."
            )
        values = table.values[table.rows_of(names)]
        check_seen_rows(table, values)
        images = ImageSet.of(photos, "unnamed", names, skip_unreadable)
        assert images.labels is not None
        if empty := [names[k] for k in np.setdiff1d(range(len(names)), images.labels)]:
            raise InputError(f"No photo of the class {quoted(empty)} can be read. Add one, or leave the class out.")
        warn_of_shared_photos([images], names)
        loaded = open_backbone(DEFAULT_BACKBONE if backbone is None else backbone, **options)
        embeddings = images.embeddings(ImageEmbedder(loaded)).double().numpy()
        ahead = embeddings @ name_directions(loaded, names) if recipe == "default" and loaded.can_tokenize else None
        chosen = cross_validate(embeddings, images.labels, values, seed, mix, ahead)
        size = residual_size(chosen.residuals_a_class, len(names))
        (head,) = fit_heads(embeddings, images.labels, values, [size], seed)
        validation = (chosen.confidences, chosen.correct)
        threshold = abstention_threshold(*validation, coverage, risk)
        config = SelectiveConfig(names, table.attributes, chosen.mix, threshold, chosen.names is not None)
        settings = {
            "lambda": chosen.mix,
            "attribute_weight": chosen.names.attribute_weight if chosen.names else "the attributes alone",
            "residual_attributes": size,
            "seed": seed,
            "unreadable_photos_skipped": images.skipped,
        }
        training = {"photos": len(embeddings), "settings": settings}
        return cls(loaded, config.on(loaded), head, validation, training, chosen.names)

    @classmethod
    def _read_files(
        cls,
        folder: Path,
        *,
        backbone: str | os.PathLike[str] | torch.nn.Module | None,
        inference_only: bool,
        with_examples: bool,
        **options: Unpack[LoadOptions],
    ) -> Self:
        """It keeps no examples: of each photo it holds a few confidences, which decisions need."""
        config = SelectiveConfig.read(folder)
        with (
            saved_backbone(config, backbone, inference_only and not config.uses_names, **options) as loaded,
            reading_detector(folder) as (weights, tensors, record),
        ):
            check_class_order(folder, record)
            head = AttributeHead(**{name: weight.numpy() for name, weight in weights.items()})
            if head.to_attributes.shape != (len(config.attribute_names), loaded.embedding_size):
                raise ValueError("its sizes are not those of the config")
            validation = (tensors["confidences"].numpy(), tensors["correct"].numpy())
            names = None
            if config.uses_names:
                names = NameEvidence(
                    float(record["names"][0]),
                    float(record["names"][1]),
                    tensors["name_gaps"].numpy(),
                    tensors["plain_confidences"].numpy(),
                )
            return cls(loaded, config, head, validation, record["training"], names)

    def candidates(self, attributes: Table) -> list[str]:
        """The table's classes that the model was not trained on.

        Args:
            attributes: The table of classes and their attributes, as a CSV file.

        Returns:
            Their names, as the table spells them.

        Raises:
            InputError: The table has none, or lacks a column.
        """
        return self._unseen(attributes).classes

    def _unseen(self, attributes: Table) -> AttributeTable:
        names = self.config.attribute_names
        table = read_attributes(attributes, names)
        seen_rows = np.array(table.rows_of(self.config.class_names, must_exist=False))
        rows = np.setdiff1d(range(len(table.classes)), seen_rows)
        if not len(rows):
            raise InputError(
                f"{table.path!r} describes only classes that were trained on. Add a row for each new class."
            )
        values = table.values[:, table.columns_of(names)]
        unseen = AttributeTable(table.path, [table.classes[row] for row in rows], names, values[rows])
        check_new_rows(unseen, self.config.class_names, self._head.seen_table, values[seen_rows], seen_rows >= 0)
        return unseen

    def _answer(self, embeddings: np.ndarray, unseen: AttributeTable) -> tuple[Reading, np.ndarray, np.ndarray]:
        """The attributes' reading, and the model's own classes and confidences."""
        reading = self._head.read(embeddings, unseen.values)
        if self._names is None:
            return reading, reading.label, reading.confidence(self.config.mix)
        if self._directions[0] != unseen.classes:
            self._directions = unseen.classes, name_directions(self.backbone, unseen.classes)
        return reading, *self._names.answer(reading, embeddings @ self._directions[1], self.config.mix)

    def _threshold(self, coverage: float | None, risk: float | None) -> float:
        if coverage is None and risk is None:
            return self.config.threshold
        return abstention_threshold(*self._validation, coverage, risk)

    def predict(
        self,
        images: Images,
        attributes: Table,
        *,
        coverage: float | None = None,
        risk: float | None = None,
        explain: int = 0,
    ) -> list[SelectivePrediction]:
        """Label each image with one of the table's unseen classes, or abstain.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.
            attributes: The table of classes and their attributes, as a CSV file.
            coverage: Aim to answer this share of images.
            risk: Or aim at this error rate among the answers.
            explain: How many attributes to give as reasons.

        Returns:
            One prediction for each image, in order.

        Raises:
            InputError: The table or an image is at fault.
        """
        return raise_unreadable(
            self.predict_each(image_sources(images), attributes, coverage=coverage, risk=risk, explain=explain)
        )

    def predict_each(
        self,
        images: Images,
        attributes: Table,
        *,
        coverage: float | None = None,
        risk: float | None = None,
        explain: int = 0,
    ) -> Iterator[tuple[ImageSource, SelectivePrediction | UnreadableImageError]]:
        """Stream any number of images in flat memory. An unreadable one comes with its error, and the rest go on.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.
            attributes: The table of classes and their attributes, as a CSV file.
            coverage: Aim to answer this share of images.
            risk: Or aim at this error rate among the answers.
            explain: How many attributes to give as reasons.

        Returns:
            Each image as it was given, with its result or its error.

        Raises:
            InputError: The table is at fault.
        """
        check_range("explain", explain, 0, 1_000_000)
        unseen, threshold = self._unseen(attributes), self._threshold(coverage, risk)

        def predicted(features: torch.Tensor) -> SelectivePrediction:
            reading, labels, confidences = self._answer(features[:, : self.backbone.embedding_size].numpy(), unseen)
            confidence, support = float(confidences[0]), reading.support(labels)[0]
            reasons = [unseen.attributes[j] for j in np.argsort(-support)[:explain] if support[j] > 0]
            return SelectivePrediction(unseen.classes[labels[0]], confidence, confidence <= threshold, reasons)

        photos = ImageEmbedder(self.backbone, use_cache=False).stream(each_image(images, keep_going=True))
        return ((photo.given, photo.error or predicted(photo.features)) for photo in photos)

    def evaluate(
        self,
        photos: Data,
        attributes: Table,
        *,
        coverage: float | None = None,
        risk: float | None = None,
        skip_unreadable: bool = False,
    ) -> SelectiveEvaluation:
        """Measure, beside the backbone's own zero-shot from the classes' names.

        Args:
            photos: Labelled photos of unseen classes.
            attributes: The table of classes and their attributes, as a CSV file.
            coverage: Aim to answer this share of images.
            risk: Or aim at this error rate among the answers.
            skip_unreadable: Count and skip corrupt images, instead of stopping.

        Returns:
            The answers and their figures.

        Raises:
            InputError: A class was trained on, or is not in the table.
        """
        photos, unseen, threshold = with_labels(photos), self._unseen(attributes), self._threshold(coverage, risk)
        names = names_in_use(photos)
        if seen := sorted(set(names) & set(self.config.class_names)):
            raise InputError(f"The model was trained on {quoted(seen)}. Evaluate on photos of unseen classes only.")
        rows = np.array(unseen.rows_of(names))
        texts = (
            self.backbone.embed_names(class_texts(unseen.classes, {}), TEMPLATE)
            if self.backbone.has_text_tower
            else None
        )
        images = ImageSet.of(photos, "unseen", names, skip_unreadable)
        images.labels = rows[images.labels]
        embeddings = images.embeddings(ImageEmbedder(self.backbone))
        reading, labels, own = self._answer(embeddings.numpy(), unseen)
        confidences = {"attributes": reading.confidence(self.config.mix)} if self._names else {}
        confidences |= {"defined": reading.defined, "residual": reading.residual}
        answers = {OWN: (labels, own)} | {kind: (reading.label, values) for kind, values in confidences.items()}
        if texts is not None:
            best = (self.backbone.scale * embeddings @ texts.T).double().softmax(-1).max(-1)
            answers["zero_shot"] = (best.indices.numpy(), best.values.numpy())
        return SelectiveEvaluation(unseen.classes, images, threshold, self.config.mix, answers)

    def _validation_results(self) -> dict[str, Any]:
        known = {
            "name": KNOWN_PHOTOS,
            "images": self._training["photos"],
            "accuracy": float(self._validation[1].mean()),
        }
        return {"id": known, **selective_metrics(*self._validation, self.config.threshold)}

    def validation_text(self) -> str:
        """What cross-validation on the seen classes found."""
        results = self._validation_results()
        return (
            f"On held-out seen classes: accuracy {percent(results['id']['accuracy'])}%, AURCC {results['aurcc']:.3f}, "
            f"lambda {self.config.mix:g}, {'with' if self._names else 'without'} the class names. "
            f"The threshold answers {percent(results['coverage'])}%, "
            f"of which {percent(results['selective_risk'])}% wrongly."
        )

    def _write_files(self, folder: Path, name: str, repo_id: str | None) -> None:
        self.config.write(folder)
        weights = {key: torch.from_numpy(value) for key, value in vars(self._head).items()}
        tensors = dict(zip(("confidences", "correct"), map(torch.from_numpy, self._validation), strict=True))
        record: dict[str, Any] = {"training": self._training}
        if names := self._names:
            tensors |= {
                "name_gaps": torch.from_numpy(names.gaps),
                "plain_confidences": torch.from_numpy(names.confidences),
            }
            record["names"] = [names.margin, names.attribute_weight]
        write_weights(folder, weights, (tensors, record))
        write_card(
            folder / CARD,
            template="selective/card.md",
            name=name,
            repo_id=repo_id,
            config=self.config,
            tags=["selective-classification", "zero-shot", "attributes"],
            attributes=len(self.config.attribute_names),
            threshold=self.config.threshold,
            uses_names=self.config.uses_names,
            training=self._training,
            results=self._validation_results(),
            measured=card_figures,
        )
