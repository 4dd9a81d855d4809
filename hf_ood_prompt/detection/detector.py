"""`predict`, `calibrate` and `evaluate`, for any model that has a backbone and a head."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..backbones.base import Backbone
from ..backbones.features import checked_features
from ..data.decoding import ImageSource, UnreadableImageError
from ..data.embedding import ImageEmbedder, Subset, decode_for
from ..data.image_set import ImageSet
from ..data.sources import image_sources
from ..errors import InputError, warn
from .head import DEFAULT, ODIN_SCORE, Head
from .odin import EPSILONS, TEMPERATURES, OdinScorer, OdinSettings
from .owner import H, HeadOwner
from .prediction import Prediction, decide, raise_unreadable
from .thresholds import Threshold, check_enough_photos, conformal_threshold

if TYPE_CHECKING:
    from .evaluation import Evaluation

BASELINES = ("mcm", "zero_shot_max_logit")


class Detector(Generic[H]):
    if TYPE_CHECKING:

        @property
        def backbone(self) -> Backbone: ...
        @property
        def head_owner(self) -> HeadOwner[H]: ...
        @property
        def class_names(self) -> list[str]: ...

    @property
    def head(self) -> H:
        return self.head_owner.current()

    def embedder(self, *, batch_size: int | None = None, use_cache: bool = True) -> ImageEmbedder:
        """What turns images into this model's features."""
        return ImageEmbedder(self.backbone, batch_size=batch_size, use_cache=use_cache)

    @property
    def threshold(self) -> float | None:
        """Of the default score."""
        return self.head.threshold_value(DEFAULT)

    def predict(self, images: Any, *, score: str | None = None, batch_size: int | None = None) -> list[Prediction]:
        """One prediction for each image: paths, folders, PIL images, arrays or a `datasets` column, one or many."""
        return raise_unreadable(self.predict_each(image_sources(images), score=score, batch_size=batch_size))

    def predict_each(
        self, images: Iterable[ImageSource], *, score: str | None = None, batch_size: int | None = None
    ) -> Iterator[tuple[ImageSource, Prediction | UnreadableImageError]]:
        """Stream any number of images in flat memory. An unreadable one comes with its error, and the rest go on."""
        head = self.head
        name = head.score_name(score)
        is_ood = decide(name, head.threshold_value(name))
        for photo in self.embedder(batch_size=batch_size, use_cache=False).stream(images):
            if photo.error:
                yield photo.source, photo.error
            else:
                yield photo.source, self._predictions(head, name, [photo.source], photo.features, is_ood)[0]

    def embed(self, images: Any, *, batch_size: int | None = None) -> Tensor:
        """[N, F] in float32: all that a decision needs of each image. The images are those that `predict` takes.

        A row starts with the backbone's unit-length embedding. Rows are cached on disk, by the image's content.
        """
        return self.embedder(batch_size=batch_size).embed(image_sources(images))

    def predict_embeddings(self, features: ArrayLike, *, score: str | None = None) -> list[Prediction]:
        """As `predict`, for rows that `embed` gave: a tensor or an array, of one row or many."""
        head = self.head
        name = head.score_name(score)
        if name == ODIN_SCORE:
            raise InputError("ODIN needs the pixels. Use `predict`, or choose another score.")
        rows = checked_features(features, self.embedder().extractor.width)
        return self._predictions(head, name, [], rows, decide(name, head.threshold_value(name)))

    def _predictions(
        self,
        head: H,
        score: str,
        sources: Sequence[ImageSource],
        features: Tensor,
        is_ood: Callable[[float], bool | None],
    ) -> list[Prediction]:
        names, columns = self.class_names, (*head.classify(features), self._score(head, score, sources, features))
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [Prediction(names[label], confidence, value, is_ood(value)) for label, confidence, value in rows]

    def calibrate(
        self, images: Any, *, tpr: float = 0.95, score: str | None = None, skip_unreadable: bool = False
    ) -> Threshold:
        """Set every score's threshold on new photos of the known classes, and return that of `score`.

        A photo from the same source is then accepted with probability at least `tpr`. ODIN, which is slow, is included
        when it is named or has a threshold already.
        """
        head = self.head
        name = head.score_name(score)
        photos = ImageSet.of(images, "calibration photos", skip_unreadable=skip_unreadable)
        check_enough_photos(len(photos.sources), tpr)
        features = photos.features(self.embedder())
        new = (~head.trained_on(photos.sources, features)).nonzero().flatten()
        if seen := len(features) - len(new):
            warn(f"{seen} of these photos were trained on, and are left out: they would set the threshold too high.")
        sources, names = Subset(photos.sources, new.numpy()), dict.fromkeys([*head.scores(), *head.thresholds, name])
        head.thresholds = {n: conformal_threshold(self._score(head, n, sources, features[new]), tpr) for n in names}
        return head.thresholds[name]

    def tune_odin(
        self,
        id_images: Any,
        ood_images: Any,
        *,
        temperatures: Iterable[float] = TEMPERATURES,
        epsilons: Iterable[float] = EPSILONS,
    ) -> OdinSettings:
        """Give the score "odin" the settings with the lowest FPR95 on validation images. Its threshold lapses."""
        head = self.head
        known, unknown = ImageSet.of(id_images, "id").sources, ImageSet.of(ood_images, "ood").sources
        head.odin = self._odin(head).search(known, unknown, temperatures, epsilons)
        head.thresholds.pop(ODIN_SCORE, None)
        return head.odin

    def evaluate(
        self,
        id_images: Any,
        ood_images: Mapping[str, Any] | None = None,
        *,
        score: str | Sequence[str] | None = None,
        skip_unreadable: bool = False,
    ) -> Evaluation:
        """Measure on ID photos (with labels, for accuracy) and on OOD sets by name, beside the zero-shot baselines.

        Of several scores, the first is the one that decides.
        """
        names = [self.head.score_name(name) for name in ([score] if isinstance(score, str) else score or [DEFAULT])]
        if ood_images is not None and not isinstance(ood_images, Mapping):
            ood_images = {"ood": ood_images}
        sets = [ImageSet.of(id_images, "id", self.class_names, skip_unreadable)]
        sets += [ImageSet.of(images, key, None, skip_unreadable) for key, images in (ood_images or {}).items()]
        embedder = self.embedder()
        if seen := int(self.head.trained_on(sets[0].sources, sets[0].features(embedder)).sum()):
            warn(f"{seen} of the ID photos were trained on, so these figures flatter the model. Evaluate on others.")
        return self._evaluate(sets, names, embedder)

    def _evaluate(
        self, sets: Sequence[ImageSet], scores: Sequence[str], embedder: ImageEmbedder, shared: bool = False
    ) -> Evaluation:
        """`sets` are the ID set, then the OOD sets."""
        from .evaluation import Evaluation, ScoredSet

        head = self.head

        def scored(images: ImageSet) -> ScoredSet:
            features, names = images.features(embedder, shared), dict.fromkeys([*scores, *BASELINES])
            values = {name: self._score(head, name, images.sources, features).numpy() for name in names}
            return ScoredSet(images, head.classify(features)[0].numpy(), values)

        known, *unknown = map(scored, sets)
        by_name = {set_.images.name: set_ for set_ in unknown}
        thresholds, groups = dict(head.thresholds), head.class_groups()
        return Evaluation(self.class_names, scores[0], thresholds, head.training, groups, known, by_name)

    def _score(self, head: Head, name: str, sources: Sequence[ImageSource], features: Tensor) -> Tensor:
        return self._odin(head).score(sources, head.odin) if name == ODIN_SCORE else head.score(features, name)

    def _odin(self, head: Head) -> OdinScorer:
        backbone, extractor = self.backbone, self.embedder().extractor
        return OdinScorer(
            lambda pixels: head.softmax_logits(extractor(pixels, torch.float32).cpu()),
            lambda source: backbone.preprocess([decode_for(backbone, source)]),
            backbone.image_processor,
        )
