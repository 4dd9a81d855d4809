"""A predictor that has a backbone and a head."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..backbones.base import Backbone
from ..backbones.features import checked_features
from ..embedding.embedder import ImageEmbedder
from ..errors import InputError, warn
from ..images.decoding import ImageSource
from ..images.losses import Losses
from ..images.sources import Images, image_sources
from ..images.views import decode_for
from .explanation import Attention
from .head import DEFAULT, GL_MCM, ODIN_SCORE, PATCHES, PIXEL_SCORES, Head, Predicted
from .memory import Memory
from .odin import OdinScorer
from .patches import patch_scores
from .policy import ThresholdPolicy, thresholds_for
from .prediction import Prediction
from .predictor import Outcome, Outcomes, Predictor
from .rule import Rule
from .scores import global_local_mcm
from .thresholds import Threshold, withdrawal

H = TypeVar("H", bound=Head)


class Detector(Predictor, Generic[H]):
    if TYPE_CHECKING:

        @property
        def backbone(self) -> Backbone: ...

    @property
    @abstractmethod
    def _head(self) -> H | None:
        """None until the model has been trained or used."""

    @abstractmethod
    def _set_head(self, head: H) -> None:
        """Take a head that differs from the model's in its thresholds or its record alone."""

    @abstractmethod
    def _current_head(self, distributed: bool = False) -> H:
        """The model's head, made first if it has none or its trained weights have been changed since.

        With `distributed`, all processes must make the call, and each does a part.
        """

    @property
    @abstractmethod
    def _memory(self) -> Memory: ...

    @property
    def head(self) -> H:
        """What turns features into decisions. The model holds it, so reading this does no work."""
        if self._head is None:
            raise InputError("This model has no head yet. Train it, or predict with it, first.")
        return self._head

    def embedder(self, *, batch_size: int | None = None, use_cache: bool = True) -> ImageEmbedder:
        """What turns images into this model's features.

        Args:
            batch_size: Images in one pass. It changes speed and memory.
            use_cache: Read and fill the embedding cache.

        Returns:
            Its `stream` and `embed` take images.
        """
        return ImageEmbedder(self.backbone, batch_size=batch_size, use_cache=use_cache)

    @property
    def image_size(self) -> int:
        """The side of the square that the model sees."""
        return self.backbone.image_size

    @property
    def threshold(self) -> float | None:
        """Of the default score."""
        head = self._head
        return None if head is None else head.threshold_value(head.score_name(None))

    def embed(self, images: Images, *, batch_size: int | None = None) -> Tensor:
        """All that a decision needs of each image. Rows are cached on disk, by the image's content.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.
            batch_size: Images in one pass. It changes speed and memory.

        Returns:
            [N, F] in float32. A row starts with the backbone's unit-length embedding.

        Raises:
            UnreadableImageError: An image cannot be read.
        """
        return self.embedder(batch_size=batch_size).embed(image_sources(images), losses=Losses())

    def predict_embeddings(self, features: ArrayLike, *, score: str | None = None) -> list[Prediction]:
        """As `predict`, without encoding anything.

        Args:
            features: What `embed` gave: a tensor or an array, of one row or many.
            score: Another score than the default, by name.

        Returns:
            One prediction for each row.

        Raises:
            InputError: The rows are of another model, or the score needs pixels.
        """
        rule = self._rule_to_predict(score)
        if rule.score in PIXEL_SCORES:
            raise InputError(f"The score {rule.score!r} needs the pixels. Use `predict`, or choose another score.")
        rows = checked_features(features, self.embedder().extractor.width)
        columns = [column.tolist() for column in self._predicted(self.head, rule.score, [], rows)]
        return [self._prediction(Outcome(*row), rule) for row in zip(*columns, strict=True)]

    def _rule(self, score: str | None = None) -> Rule:
        head = self._current_head()
        return head.rule(head.score_name(score))

    def _identity(self) -> tuple[str, Rule]:
        head = self.head
        return head.checksum(), head.rule(head.score_name(None))

    def _rule_to_predict(self, score: str | None) -> Rule:
        rule = super()._rule_to_predict(score)
        if rule.score != DEFAULT and self.head.has_answers:
            warn(
                f"The score {rule.score!r} follows its published formula, and may reject or accept a photo against "
                "your answer."
            )
        return rule

    def _outcomes(self, sources: Iterable[Any], score: str, batch_size: int | None, explain: bool) -> Outcomes:
        head = self.head
        memory = self._memory if explain else None
        photos = self.embedder(batch_size=batch_size, use_cache=False).stream(sources)
        return (
            (photo.given, photo.error or self._outcome(head, score, photo.source, photo.features, memory))
            for photo in photos
        )

    @torch.autocast("cpu", enabled=False)
    def _outcome(self, head: H, score: str, source: ImageSource, row: Tensor, memory: Memory | None) -> Outcome:
        """Of one row [1, F]. With a `memory`, it has the reasons too."""
        decisions = head.decide(row)
        probabilities = decisions.logits[0].double().softmax(-1)
        confidence, label = probabilities.max(-1)
        id_score = decisions.scores if score == DEFAULT else self._score(head, score, [source], row)
        outcome = Outcome(int(label), float(confidence), float(id_score))
        if score == DEFAULT and decisions.familiarity is not None and decisions.clarity is not None:
            outcome = replace(outcome, familiarity=float(decisions.familiarity), clarity=float(decisions.clarity))
        if memory is None:
            return outcome
        outcome = replace(outcome, probabilities=probabilities.numpy(), nearest=memory.nearest_shot(row))
        if score != DEFAULT:
            return outcome
        terms = {name: float(value) for name, value in decisions.terms.items()}
        against = memory.named(head.against(row, terms), row)
        return replace(outcome, terms=terms, against=against, attention=self._attention(head, row))

    def _predicted(
        self, head: Head, score: str, sources: Sequence[ImageSource], features: Tensor, use_cache: bool = False
    ) -> Predicted:
        predicted = head.predict(features)
        if score == DEFAULT:
            return predicted
        return predicted._replace(scores=self._score(head, score, sources, features, use_cache))

    def _attention(self, head: Head, row: Tensor) -> Attention | None:
        attention = head.attention(row)
        return attention and replace(
            attention, central_square=bool(self.backbone.preprocessing_settings()["center_crop"])
        )

    def _choose_threshold(self, value: float, score: str) -> None:
        head = self.head
        policy = replace(head.policy, chosen={**head.policy.chosen, score: value})
        self._set_thresholds(policy, {**head.thresholds, score: thresholds_for(policy, {})[score]}, head)

    def _set_thresholds(self, policy: ThresholdPolicy, thresholds: Mapping[str, Threshold], old: Head) -> None:
        self._set_head(replace(self.head, policy=policy, thresholds=dict(thresholds)))
        if withdrawn := withdrawal(old.thresholds, thresholds):
            warn(withdrawn)

    def _score(
        self, head: Head, name: str, sources: Sequence[ImageSource], features: Tensor, use_cache: bool = False
    ) -> Tensor:
        if name == GL_MCM:
            return patch_scores(self.backbone, head.zero_shot, global_local_mcm, sources, use_cache)
        if name == PATCHES and head.patch_score:
            # Not cached: the key would not know a formula that its author is still changing.
            return patch_scores(self.backbone, *head.patch_score, sources, use_cache=False)
        return self._odin(head).score(sources, head.odin) if name == ODIN_SCORE else head.score(features, name)

    def _odin(self, head: Head) -> OdinScorer:
        backbone, extractor = self.backbone, self.embedder().extractor
        return OdinScorer(
            lambda pixels: head.softmax_logits(extractor(pixels, torch.float32).cpu()),
            lambda source: backbone.preprocess([decode_for(source, backbone.image_size)]),
            backbone.image_processor,
        )
