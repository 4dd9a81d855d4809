"""A detector that can be calibrated, certified, evaluated and asked what it is unsure of."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .. import defaults
from ..detection.detector import Detector, H
from ..detection.head import DEFAULT, ODIN_SCORE
from ..detection.odin import EPSILONS, TEMPERATURES, OdinSettings
from ..detection.policy import Sample, ThresholdPolicy, thresholds_for
from ..detection.reference import Reference
from ..detection.thresholds import Threshold, check_enough_photos, check_enough_unknown
from ..embedding.embedder import ImageEmbedder, Subset
from ..embedding.image_set import ImageSet, with_unknown_apart
from ..errors import InputError, check_range, quoted, warn
from ..images.sources import Images, image_sources
from .calibration import NewPhotos, certificate_for, known_photos, labelled_sample
from .mixed import check_known
from .naming import model_title
from .own_scores import ScoreChoice, ScoreFunction, chosen_scores, own_score
from .review import MOST_CLUSTERED, Review, review_images
from .shifted import shifted_apart

if TYPE_CHECKING:
    from .evaluation import Evaluation

BASELINES = ("mcm", "zero_shot_max_logit")


class MeasurableDetector(Detector[H]):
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
        self._current_head()
        return review_images(self._memory, self.embedder(), self.class_names, image_sources(images), count, random)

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
        all_known: bool = False,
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
            all_known: Vouch that every one of `images` is of a known class, even if many look unknown to the model.

        Returns:
            The threshold of `score`, with any `certificate`. With `unknown` and no `precision`, its `tpr` is the share
            of `images` that it keeps.

        Raises:
            InputError: The photos are too few for the share asked, or many look unknown and no labels show otherwise.
                The model is then as it was.
        """
        old = self._current_head()
        name = old.score_name(score)
        if precision is not None:
            if (tpr, fpr) != (None, None):
                raise InputError("precision leaves the threshold as it is. Set that first, with tpr or fpr alone.")
            if all_known:
                raise InputError("precision goes by the labels, so it has no use for all_known. Leave that out.")
            return self._certify(images, unknown, name, precision, unknown_share, skip_unreadable)
        if unknown_share is not None:
            raise InputError("unknown_share is about a certified precision. Give precision as well.")
        if (fpr if unknown is None else tpr) is not None:
            raise InputError("Give either tpr, or photos of unknown things (--unknown) with fpr.")
        if unknown is not None and fpr is None:
            fpr = defaults.FPR
        policy = ThresholdPolicy(defaults.TPR if tpr is None else float(str(tpr)), fpr)
        known, given_labels, others = self._calibration_photos(images, unknown, policy, skip_unreadable)
        policy = replace(policy, doubted=check_known(old, known.features, given_labels, all_known))
        self._hold_out(known, others, policy)
        head = self.head

        def scores_of(photos: NewPhotos | None, score: str) -> list[float]:
            return self._score(head, score, photos.sources, photos.features).tolist() if photos else []

        names = dict.fromkeys([*head.scores(), *filter(head.has_score, old.thresholds), name])
        labels, _, scores = head.predict(known.features)
        without = self._classes_without(labels.tolist())
        samples = {each: Sample(scores_of(known, each), scores_of(others, each), without=without) for each in names}
        self._set_head(replace(head, reference=Reference.of(labels, scores)))
        self._set_thresholds(policy, thresholds_for(policy, samples), old)
        return self.head.thresholds[name]

    def _calibration_photos(
        self, images: Images, unknown: Images | None, policy: ThresholdPolicy, skip_unreadable: bool
    ) -> tuple[NewPhotos, np.ndarray, NewPhotos | None]:
        """The known ones, their labels, and the unknown ones. They are counted before encoding, and without copies."""
        memory, embedder = self._memory, self.embedder()
        given = known_photos(images, self.class_names)
        known_set = ImageSet.of(given.images, "calibration photos", skip_unreadable=skip_unreadable)
        others = None
        if policy.fpr is None:
            check_enough_photos(len(known_set.sources), policy.tpr)
        else:
            unknown_set = ImageSet.of(unknown, "unknown photos", skip_unreadable=skip_unreadable)
            check_enough_unknown(len(unknown_set.sources), policy.fpr)
            others = NewPhotos.among(unknown_set, memory, embedder)
            check_enough_unknown(len(others.features), policy.fpr)
        known = NewPhotos.among(known_set, memory, embedder)
        if not len(known.features):
            raise InputError("All these photos were trained on. Give new photos of the known classes.")
        if policy.fpr is None:
            check_enough_photos(len(known.features), policy.tpr)
        return known, given.labels_of(known_set, known, self.class_names), others

    def _hold_out(self, known: NewPhotos, unknown: NewPhotos | None, policy: ThresholdPolicy) -> None:
        """Keep these as the calibration sets, where the model keeps any."""

    def _classes_without(self, guesses: Sequence[int]) -> list[str]:
        """Those that the threshold's promise names as having no calibration photo."""
        return []

    def _look_alike_scores(self, score: str) -> np.ndarray:
        """Of the model's own photos, each as if its class were unknown. Empty where that cannot be told."""
        return np.zeros(0)

    def _certify(
        self, images: Images, unknown: Images | None, name: str, precision: float, share: float | None, skip: bool
    ) -> Threshold:
        from .certifying import check_precision

        check_precision(precision, share)
        head, memory = self.head, self._memory
        if name not in head.thresholds:
            raise InputError(f"The score {name!r} has no threshold. Run `calibrate` without a precision first.")
        sample = labelled_sample(images, unknown, self.class_names, skip)
        assert sample.labels is not None
        new = NewPhotos.among(sample, memory, self.embedder())
        labels = sample.labels[new.rows]
        if not (labels >= 0).any():
            raise InputError("None of these is a new photo of a known class. Give some that were not trained on.")
        predicted = self._predicted(head, name, new.sources, new.features)
        certificate = certificate_for(memory, name, predicted, labels, precision, share)
        threshold = replace(head.thresholds[name], certificate=certificate)
        if head.reference is None or not head.reference.is_fair:
            guesses, _, scores = head.predict(new.features[labels >= 0])
            head = replace(head, reference=Reference.of(guesses, scores))
        self._set_head(replace(head, thresholds={**head.thresholds, name: threshold}))
        return threshold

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
        head = self._current_head()
        known, unknown = ImageSet.of(id_images, "id").sources, ImageSet.of(ood_images, "ood").sources
        settings = self._odin(head).search(known, unknown, temperatures, epsilons)
        thresholds = {name: each for name, each in head.thresholds.items() if name != ODIN_SCORE}
        chosen = {name: value for name, value in head.policy.chosen.items() if name != ODIN_SCORE}
        self._set_head(replace(head, odin=settings, thresholds=thresholds, policy=replace(head.policy, chosen=chosen)))
        return settings

    def evaluate(
        self,
        id_images: Images,
        ood_images: Mapping[str, Images] | None = None,
        *,
        shifted: Mapping[str, Images] | None = None,
        score: ScoreChoice = None,
        skip_unreadable: bool = False,
    ) -> Evaluation:
        """Measure accuracy and detection, beside the zero-shot baselines. Photos that were trained on are left out.

        Args:
            id_images: Photos of the known classes. With labels, they also give the accuracy.
            ood_images: Sets to reject, by name.
            shifted: Photos of the known classes from other conditions, such as another camera, by name. Each set gets
                its share accepted, its AUROC against each OOD set, and with labels its accuracy.
            score: A name; or your own functions of `embed`'s features, as `{"mine": function}`; or a list of both. The
                first name decides, and otherwise the default.
            skip_unreadable: Count and skip corrupt images, instead of stopping.

        Returns:
            Each image's scores, and the figures.

        Raises:
            InputError: A label is no class of the model, an image cannot be read, a score is at fault, or all photos
                of a set were trained on.
        """
        names, own = chosen_scores(score, self._current_head())
        if ood_images is not None and not isinstance(ood_images, Mapping):
            ood_images = {"ood": ood_images}
        id_images, ood_images = with_unknown_apart(id_images, ood_images or {}, self.class_names)
        shifted, ood_images = shifted_apart(shifted, ood_images, self.class_names)
        sets = [ImageSet.of(id_images, "id", self.class_names, skip_unreadable)]
        sets += [ImageSet.of(images, key, None, skip_unreadable) for key, images in ood_images.items()]
        moved = [
            replace(ImageSet.of(images, key, self.class_names, skip_unreadable), name=key)
            for key, images in shifted.items()
        ]
        evaluation = self._evaluate(sets, names, self.embedder(), own=own, shifted=moved)
        if evaluation.untested:
            raise InputError(
                f"All photos of {quoted(evaluation.untested)} were trained on, or are copies of training photos, so "
                "they cannot test the model. Give other photos."
            )
        self._warn_of_seen(evaluation)
        return replace(evaluation, brief=False)

    def _warn_of_seen(self, evaluation: Evaluation) -> None:
        from .summary import flattery

        for name, scored in [(None, evaluation.known), *evaluation.shifted.items(), *evaluation.unknown.items()]:
            for message in flattery(vars(scored), name):
                warn(message)

    def _evaluate(
        self,
        sets: Sequence[ImageSet],
        scores: Sequence[str],
        embedder: ImageEmbedder,
        distributed: bool = False,
        own: Mapping[str, ScoreFunction] | None = None,
        shifted: Sequence[ImageSet] = (),
    ) -> Evaluation:
        """`sets` are the ID set, then the OOD sets."""
        from ..analysis.evaluation import Evaluation
        from ..analysis.scored import ScoredSet

        head, memory = self.head, self._memory

        def scored(images: ImageSet) -> ScoredSet:
            features = images.features(embedder, distributed)
            seen = memory.seen(images.sources, features)
            # A run must not fail at its end, so a set with nothing else stays whole, and is `untested`.
            left_out = 0 if seen.trained_on.all() else int(seen.trained_on.sum())
            if left_out:
                rows = np.flatnonzero(~seen.trained_on)
                labels = None if images.labels is None else images.labels[rows]
                images = ImageSet(images.name, Subset(images.sources, rows), labels, images.skipped)
                features = features[rows]
            predicted = head.predict(features)
            values = {}
            for name in dict.fromkeys([*scores, *BASELINES]):
                if own and name in own:
                    values[name] = own_score(name, own[name], features)
                elif name == DEFAULT:
                    values[name] = predicted.scores.numpy()
                else:
                    values[name] = self._score(head, name, images.sources, features, use_cache=True).numpy()
            return ScoredSet(
                images,
                predicted.labels.numpy(),
                predicted.confidences.numpy(),
                values,
                lambda row: self._attention(head, features[row, None]),
                left_out=left_out,
                **seen.counts(),
            )

        known, *unknown = map(scored, sets)
        by_name = {set_.images.name: set_ for set_ in unknown}
        moved = {images.name: scored(images) for images in shifted}
        thresholds, groups = dict(head.thresholds), head.class_groups()
        title = model_title(self)
        return Evaluation(
            self.class_names, scores[0], thresholds, head.training, groups, known, by_name, title, moved, brief=True
        )
