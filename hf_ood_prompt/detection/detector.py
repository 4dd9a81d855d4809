"""What a user can ask of any model that has a backbone and a head."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Generic

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .. import defaults
from ..analysis.calibration import NewPhotos, certificate_for, known_photos, labelled_sample, warn_if_mixed
from ..analysis.own_scores import ScoreChoice, ScoreFunction, chosen_scores, own_score
from ..analysis.review import MOST_CLUSTERED, Pool, Review, review_pool
from ..backbones.base import Backbone
from ..backbones.features import checked_features
from ..embedding.cache import recall_path
from ..embedding.embedder import ImageEmbedder, Subset
from ..embedding.image_set import ImageSet, with_unknown_apart
from ..errors import InputError, check_range, quoted, warn
from ..images.decoding import ImageSource, UnreadableImageError
from ..images.losses import Losses
from ..images.sources import Images, each_image, image_sources
from ..images.views import decode_for
from .certificate import Certificate, action_of
from .estimator import Estimator, H
from .explanation import Attention, Explanation, Nearest, Ranked
from .head import DEFAULT, GL_MCM, ODIN_SCORE, PATCHES, PIXEL_SCORES, Head
from .odin import EPSILONS, TEMPERATURES, OdinScorer, OdinSettings
from .patches import patch_scores
from .prediction import Prediction, decide, raise_unreadable
from .scores import global_local_mcm
from .thresholds import Threshold, calibrated_threshold, check_enough_photos, check_enough_unknown, withdrawal

if TYPE_CHECKING:
    from ..analysis.evaluation import Evaluation

BASELINES = ("mcm", "zero_shot_max_logit")


class Detector(Generic[H]):
    if TYPE_CHECKING:

        @property
        def backbone(self) -> Backbone: ...
        @property
        def estimator(self) -> Estimator[H]: ...
        @property
        def class_names(self) -> list[str]: ...

    @property
    def head(self) -> H:
        return self.estimator.head()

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
        return self.head.threshold_value(self.head.score_name(None))

    def predict(self, images: Images, *, score: str | None = None, batch_size: int | None = None) -> list[Prediction]:
        """Label each image, and say whether it is none of the classes.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.
            score: Another score than the default, by name.
            batch_size: Images in one pass. It changes speed and memory.

        Returns:
            One prediction for each image, in order.

        Raises:
            UnreadableImageError: An image cannot be read.
        """
        return raise_unreadable(self.predict_each(image_sources(images), score=score, batch_size=batch_size))

    def predict_each(
        self, images: Images, *, score: str | None = None, batch_size: int | None = None
    ) -> Iterator[tuple[ImageSource, Prediction | UnreadableImageError]]:
        """Stream any number of images in flat memory. An unreadable one comes with its error, and the rest go on.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.
            score: Another score than the default, by name.
            batch_size: Images in one pass. With 1, each image is answered before the next is asked for.

        Returns:
            Each image as it was given, with its result or its error.

        Raises:
            InputError: There is no such score.
        """
        head = self.head
        name = head.score_name(score)
        is_ood = _decider(head, name)
        photos = self.embedder(batch_size=batch_size, use_cache=False).stream(each_image(images, keep_going=True))
        return (
            (photo.given, photo.error or self._predictions(head, name, [photo.source], photo.features, is_ood)[0])
            for photo in photos
        )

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
        head = self.head
        name = head.score_name(score)
        if name in PIXEL_SCORES:
            raise InputError(f"The score {name!r} needs the pixels. Use `predict`, or choose another score.")
        rows = checked_features(features, self.embedder().extractor.width)
        return self._predictions(head, name, [], rows, _decider(head, name))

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

    def explain(self, images: Images, *, top_k: int = defaults.TOP_K, score: str | None = None) -> list[Explanation]:
        """Give the reasons for each decision.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.
            top_k: How many classes to rank.
            score: Another score than the default, by name.

        Returns:
            For each image: ranked classes, the margin, each term's share, the nearest shot, and where it looked.

        Raises:
            UnreadableImageError: An image cannot be read.
        """
        return raise_unreadable(self.explain_each(image_sources(images), top_k=top_k, score=score))

    def explain_each(
        self,
        images: Images,
        *,
        top_k: int = defaults.TOP_K,
        score: str | None = None,
        batch_size: int | None = None,
    ) -> Iterator[tuple[ImageSource, Explanation | UnreadableImageError]]:
        """As `predict_each`, with explanations.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.
            top_k: How many classes to rank.
            score: Another score than the default, by name.
            batch_size: Images in one pass. With 1, each image is answered before the next is asked for.

        Returns:
            Each image as it was given, with its result or its error.
        """
        check_range("top_k", top_k, 1, defaults.MAX_CLASSES)
        head, names = self.head, self.class_names
        name = head.score_name(score)
        threshold = head.threshold_value(name)
        is_ood = _decider(head, name)

        @torch.autocast("cpu", enabled=False)
        def explained(source: ImageSource, row: Tensor) -> Explanation:
            (prediction,) = self._predictions(head, name, [source], row, is_ood)
            ranking = head.class_logits(row)[0].double().softmax(-1).sort(descending=True, stable=True)
            terms = {key: float(value) for key, value in head.score_terms(row).items()} if name == DEFAULT else {}
            shot = head.nearest_shot(row)
            return Explanation(
                *prediction,
                top=[Ranked(names[k], float(p)) for p, k in zip(*(each[:top_k] for each in ranking), strict=True)],
                margin=None if threshold is None else prediction.id_score - threshold,
                terms=terms or {name: prediction.id_score},
                nearest=Nearest(names[shot[0]], shot[1], recall_path(shot[2])) if shot else None,
                against=head.against(row, recall_path) if name == DEFAULT else None,
                action=self.action(prediction, name),
                attention=self._attention(head, row) if name == DEFAULT else None,
            )

        photos = self.embedder(batch_size=batch_size, use_cache=False).stream(each_image(images, keep_going=True))
        return ((photo.given, photo.error or explained(photo.source, photo.features)) for photo in photos)

    def _attention(self, head: Head, row: Tensor) -> Attention | None:
        attention = head.attention(row)
        return attention and replace(
            attention, central_square=bool(self.backbone.preprocessing_settings()["center_crop"])
        )

    def review(self, images: Images, *, count: int = defaults.REVIEW_COUNT, random: bool = False) -> Review:
        """Choose the photos whose answers would teach the model most.

        Near-duplicates, unreadable files and photos that it has learned are passed over.

        Args:
            images: Unlabelled photos, known and unknown mixed.
            count: The most questions to ask.
            random: Draw a fair sample instead, whose answers can certify a precision.

        Returns:
            The questions, and groups of rejected photos that may be new classes.
        """
        check_range("count", count, 1, sys.maxsize if random else MOST_CLUSTERED)
        head, sources, embedder = self.head, image_sources(images), self.embedder()
        learned, unreadable = set(head.learned_digests), []
        indices: list[int] = []

        def new_rows() -> Iterator[Tensor]:
            order = np.random.default_rng(0).permutation(len(sources)) if random else np.arange(len(sources))
            for index, photo in zip(
                order.tolist(), embedder.stream(Subset(sources, order), losses=Losses()), strict=True
            ):
                if random and len(indices) == count:
                    break
                if photo.error:
                    unreadable.append(photo.error.name)
                elif photo.digest not in learned:
                    indices.append(index)
                    learned.update([photo.digest] * random)  # A sample counts each file once.
                    yield photo.features[0]

        pool = Pool.of(head, new_rows(), min(count, len(sources)) if random else len(sources))
        if unreadable:
            warn(f"Passed over {len(unreadable):,} unreadable images: {quoted(unreadable)}.")
        return review_pool(head, self.class_names, sources, indices, pool, None if random else count)

    def set_threshold(self, value: float, *, score: str | None = None) -> None:
        """Set a threshold by hand. Nothing is then guaranteed.

        Args:
            value: An image is accepted from this score on.
            score: Another score than the default, by name.

        Raises:
            InputError: The value is not finite.
        """
        head = self.head
        name = head.score_name(score)
        if not math.isfinite(value):
            raise InputError(f"The threshold must be a finite number, not {value}.")
        tpr = head.thresholds[name].tpr if name in head.thresholds else defaults.TPR
        chosen = Threshold(float(value), tpr, 0, guaranteed=False, chosen=True)
        self._set_thresholds({**head.thresholds, name: chosen}, head)

    def calibrate(
        self,
        images: Images,
        *,
        tpr: float | None = None,
        score: str | None = None,
        skip_unreadable: bool = False,
        unknown: Images | None = None,
        fpr: float | None = None,
        precision: float | None = None,
        unknown_share: float | None = None,
    ) -> Threshold:
        """Set every score's threshold on new photos. A slow score is included if it is named, or has one already.

        With `precision`, the threshold stays, and a bar above it is certified. An image between the two gets the action
        "ask".

        Args:
            images: Photos of the known classes alone. They need labels only for `precision`, which also takes a
                filled-in sheet from `review`.
            tpr: A photo like these is then accepted with at least this probability. By default 0.95.
            score: Another score than the default, by name.
            skip_unreadable: Count and skip corrupt images, instead of stopping.
            unknown: Photos to reject, to set it on these instead.
            fpr: One like those is then accepted with at most this probability. By default 0.05.
            precision: How often accepted answers must be right. Wrong labels and unknown photos both count as wrong.
            unknown_share: The share of unknown photos to expect, for `precision`. By default, that among these.

        Returns:
            The threshold of `score`, with any `certificate`. With `unknown` and no `precision`, its `tpr` is the share
            of `images` that it keeps.

        Raises:
            InputError: The photos are too few for the share asked.
        """
        head, embedder = self.head, self.embedder()
        name = head.score_name(score)
        if precision is not None:
            if (tpr, fpr) != (None, None):
                raise InputError("precision leaves the threshold as it is. Set that first, with tpr or fpr alone.")
            return self._certify(images, unknown, name, precision, unknown_share, skip_unreadable)
        if unknown_share is not None:
            raise InputError("unknown_share is about a certified precision. Give precision as well.")
        if (fpr if unknown is None else tpr) is not None:
            raise InputError("Give either tpr, or photos of unknown things (--unknown) with fpr.")
        tpr, fpr = defaults.TPR if tpr is None else tpr, defaults.FPR if fpr is None else fpr
        known = known_photos(images, self.class_names)
        sets = [ImageSet.of(known, "calibration photos", skip_unreadable=skip_unreadable)]
        if unknown is None:
            check_enough_photos(len(sets[0].sources), tpr)
        else:
            sets.append(ImageSet.of(unknown, "unknown photos", skip_unreadable=skip_unreadable))
            check_enough_unknown(len(sets[1].sources), fpr)
        new = [NewPhotos.among(photos, head, embedder) for photos in sets]
        if not len(new[0].features):
            raise InputError("All these photos were trained on. Give new photos of the known classes.")
        if unknown is not None:
            check_enough_unknown(len(new[1].features), fpr)
        old, head = head, self.estimator.with_calibration(new[0], None if unknown is None else new[1], tpr, fpr)
        names = dict.fromkeys([*head.scores(), *old.thresholds, name])
        scores = {n: [self._score(head, n, each.sources, each.features) for each in new] for n in names}
        thresholds = {
            n: calibrated_threshold(known, others[0] if others else None, tpr, fpr)
            for n, (known, *others) in scores.items()
        }
        self.estimator.set_head(head)
        if warn_if_mixed(scores[name][0], old.thresholds.get(name)):
            thresholds = {n: replace(each, doubted=True, guaranteed=False) for n, each in thresholds.items()}
            self.estimator.doubt_calibration()
        self._set_thresholds(thresholds, old)
        return thresholds[name]

    def _set_thresholds(self, thresholds: Mapping[str, Threshold], old: Head) -> None:
        self.estimator.set_thresholds(thresholds)
        if withdrawn := withdrawal(old.thresholds, thresholds):
            warn(withdrawn)

    def _certify(
        self, images: Images, unknown: Images | None, name: str, precision: float, share: float | None, skip: bool
    ) -> Threshold:
        from ..analysis.certifying import check_precision

        check_precision(precision, share)
        if name not in self.head.thresholds:
            raise InputError(f"The score {name!r} has no threshold. Run `calibrate` without a precision first.")
        head, sample = self.head, labelled_sample(images, unknown, self.class_names, skip)
        assert sample.labels is not None
        new = NewPhotos.among(sample, head, self.embedder())
        if not (sample.labels[new.rows] >= 0).any():
            raise InputError("None of these is a new photo of a known class. Give some that were not trained on.")
        scores = self._score(head, name, new.sources, new.features)
        certificate = certificate_for(head, name, scores, new.features, sample.labels[new.rows], precision, share)
        self.estimator.set_thresholds(
            {**head.thresholds, name: replace(head.thresholds[name], certificate=certificate)}
        )
        return self.head.thresholds[name]

    def action(self, prediction: Prediction | Explanation, score: str | None = None) -> str | None:
        """What to do with an image.

        Args:
            prediction: What `predict` gave for it.
            score: The one that it was made with, if that was not the default.

        Returns:
            "accept" or "reject"; or with a certified precision, "ask" for an image that is neither sure enough nor
            rejected. None where the score has no threshold.
        """
        return action_of(prediction, self._certificate_of(score))

    def _certificate_of(self, score: str | None) -> Certificate | None:
        head = self.head
        threshold = head.thresholds.get(head.score_name(score))
        return threshold.certificate if threshold else None

    def tune_odin(
        self,
        id_images: Images,
        ood_images: Images,
        *,
        temperatures: Iterable[float] = TEMPERATURES,
        epsilons: Iterable[float] = EPSILONS,
    ) -> OdinSettings:
        """Give the score "odin" the settings with the lowest FPR95 on validation images. Its threshold lapses.

        Args:
            id_images: Photos of the known classes.
            ood_images: Images to reject.
            temperatures: Those to try.
            epsilons: The steps to try, in [0, 1] pixel units.

        Returns:
            The settings that were chosen.

        Raises:
            InputError: An image cannot be read, or there is nothing to try.
        """
        head = self.head
        known, unknown = ImageSet.of(id_images, "id").sources, ImageSet.of(ood_images, "ood").sources
        settings = self._odin(head).search(known, unknown, temperatures, epsilons)
        self.estimator.record(odin=settings)
        self.estimator.set_thresholds({name: each for name, each in head.thresholds.items() if name != ODIN_SCORE})
        return settings

    def evaluate(
        self,
        id_images: Images,
        ood_images: Mapping[str, Images] | None = None,
        *,
        score: ScoreChoice = None,
        skip_unreadable: bool = False,
    ) -> Evaluation:
        """Measure accuracy and detection, beside the zero-shot baselines.

        Args:
            id_images: Photos of the known classes. With labels, they also give the accuracy.
            ood_images: Sets to reject, by name.
            score: A name; or your own functions of `embed`'s features, as `{"mine": function}`; or a list of both. The
                first name decides, and otherwise the default.
            skip_unreadable: Count and skip corrupt images, instead of stopping.

        Returns:
            Each image's scores, and the figures.

        Raises:
            InputError: A label is no class of the model, an image cannot be read, or a score is at fault.
        """
        names, own = chosen_scores(score, self.head)
        if ood_images is not None and not isinstance(ood_images, Mapping):
            ood_images = {"ood": ood_images}
        id_images, ood_images = with_unknown_apart(id_images, ood_images or {}, self.class_names)
        sets = [ImageSet.of(id_images, "id", self.class_names, skip_unreadable)]
        sets += [ImageSet.of(images, key, None, skip_unreadable) for key, images in ood_images.items()]
        embedder = self.embedder()
        self._warn_of_seen(sets, embedder)
        return replace(self._evaluate(sets, names, embedder, own=own), brief=False)

    def _warn_of_seen(self, sets: Sequence[ImageSet], embedder: ImageEmbedder, distributed: bool = False) -> None:
        from ..analysis.summary import flattery

        for photos in sets:
            seen = self.head.seen(photos.sources, photos.features(embedder, distributed))
            for message in flattery(seen, None if photos is sets[0] else photos.name):
                warn(message)

    def _evaluate(
        self,
        sets: Sequence[ImageSet],
        scores: Sequence[str],
        embedder: ImageEmbedder,
        distributed: bool = False,
        own: Mapping[str, ScoreFunction] | None = None,
    ) -> Evaluation:
        """`sets` are the ID set, then the OOD sets."""
        from ..analysis.evaluation import Evaluation
        from ..analysis.scored import ScoredSet

        head = self.head

        def scored(images: ImageSet) -> ScoredSet:
            features, values = images.features(embedder, distributed), {}
            for name in dict.fromkeys([*scores, *BASELINES]):
                if own and name in own:
                    values[name] = own_score(name, own[name], features)
                else:
                    values[name] = self._score(head, name, images.sources, features, use_cache=True).numpy()
            predicted, confidence = head.classify(features)
            return ScoredSet(
                images,
                predicted.numpy(),
                confidence.numpy(),
                values,
                lambda row: self._attention(head, features[row, None]),
                **head.seen(images.sources, features),
            )

        known, *unknown = map(scored, sets)
        by_name = {set_.images.name: set_ for set_ in unknown}
        thresholds, groups = dict(head.thresholds), head.class_groups()
        # Only the last part of the backbone's name, which may be a local path.
        title = f"{type(self).__name__} on {PurePath(self.backbone.name or 'its backbone').name}"
        return Evaluation(
            self.class_names, scores[0], thresholds, head.training, groups, known, by_name, title, brief=True
        )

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


def _decider(head: Head, score: str) -> Callable[[float], bool | None]:
    if score != DEFAULT and head.has_answers:
        warn(
            f"The score {score!r} follows its published formula, and may reject or accept a photo against your answer."
        )
    return decide(score, head.threshold_value(score))
