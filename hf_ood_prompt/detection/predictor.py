"""From a model's numbers to a label, a score and an action. Every way to predict goes through here, without torch."""

import hashlib
import json
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import defaults
from ..errors import InputError, check_range, warn
from ..images.decoding import ImageSource, UnreadableImageError
from ..images.sources import Images, each_image, image_sources
from .explanation import Against, Attention, Explanation, Nearest, Ranked
from .prediction import Prediction, raise_unreadable
from .rule import Rule
from .shift import ADVICE, Signs, rejected_for_conditions


@dataclass(frozen=True)
class Outcome:
    """What a model computed for one image. The fields after `clarity` are filled only for an explanation."""

    label: int
    confidence: float
    id_score: float
    familiarity: float | None = None
    clarity: float | None = None
    probabilities: np.ndarray | None = None
    terms: Mapping[str, float] = field(default_factory=dict)
    nearest: Nearest | None = None
    against: Against | None = None
    attention: Attention | None = None


MOST_WATCHED = 1000
Outcomes = Iterator[tuple[Any, Outcome | UnreadableImageError]]


class Predictor(ABC):
    """A subclass computes an `Outcome` for each image, and holds the thresholds."""

    if TYPE_CHECKING:

        @property
        def class_names(self) -> list[str]: ...

    @abstractmethod
    def _rule(self, score: str | None = None) -> Rule:
        """Of a score, by any spelling of its name."""

    @abstractmethod
    def _choose_threshold(self, value: float, score: str) -> None: ...

    @abstractmethod
    def _outcomes(self, sources: Iterable[Any], score: str, batch_size: int | None, explain: bool) -> Outcomes:
        """Each image as it was given, in order, with its outcome or its error."""

    @abstractmethod
    def _identity(self) -> tuple[str, Rule]:
        """A checksum of the numbers that decide, and the rule of the default score."""

    @property
    def fingerprint(self) -> str:
        """Twelve hex digits that change with the classes, the fitted numbers, the threshold or the certificate.

        Copies of a model share them. So does its export, unless that is quantized, recalibrated or of another score.
        """
        checksum, rule = self._identity()
        facts = [checksum, list(self.class_names), rule.score, rule.threshold]
        certificate = rule.certificate and asdict(rule.certificate)
        return hashlib.sha256(json.dumps([facts, certificate]).encode()).hexdigest()[:12]

    def _rule_to_predict(self, score: str | None) -> Rule:
        rule = self._rule(score)
        rule.warn_if_incomplete()
        return rule

    def _prediction(self, outcome: Outcome, rule: Rule) -> Prediction:
        label = self.class_names[outcome.label]
        return Prediction(label, outcome.confidence, outcome.id_score, rule.is_ood(outcome.id_score))

    def _explanation(self, outcome: Outcome, rule: Rule, top_k: int) -> Explanation:
        prediction = self._prediction(outcome, rule)
        if outcome.probabilities is None:
            top = [Ranked(prediction.label, prediction.confidence)]
        else:
            best = np.argsort(-outcome.probabilities, kind="stable")[:top_k]
            top = [Ranked(self.class_names[k], float(outcome.probabilities[k])) for k in best]
        return Explanation(
            *prediction,
            top=top,
            margin=None if rule.threshold is None else outcome.id_score - rule.threshold,
            terms=dict(outcome.terms) or {rule.score: outcome.id_score},
            nearest=outcome.nearest,
            against=outcome.against,
            attention=outcome.attention,
            familiarity=outcome.familiarity,
            action=rule.action(prediction),
        )

    def predict(self, images: Images, *, score: str | None = None, batch_size: int | None = None) -> list[Prediction]:
        """Label each image, and say whether it is none of the classes.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.
            score: Another score than the default, by name. An export has only the one that was exported.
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
        rule = self._rule_to_predict(score)
        outcomes = self._outcomes(each_image(images, keep_going=True), rule.score, batch_size, explain=False)
        outcomes = _watched(outcomes, rule)
        return (
            (given, self._prediction(each, rule) if isinstance(each, Outcome) else each) for given, each in outcomes
        )

    def explain(self, images: Images, *, top_k: int = defaults.TOP_K, score: str | None = None) -> list[Explanation]:
        """Give the reasons for each decision.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.
            top_k: How many classes to rank.
            score: Another score than the default, by name.

        Returns:
            For each image: ranked classes, the margin, each term's share, and where it looked. A model that has its
            examples also gives the nearest shot. An export gives the ranking and the margin alone.

        Raises:
            UnreadableImageError: An image cannot be read.
        """
        return raise_unreadable(self.explain_each(image_sources(images), top_k=top_k, score=score))

    def explain_each(
        self, images: Images, *, top_k: int = defaults.TOP_K, score: str | None = None, batch_size: int | None = None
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
        rule = self._rule_to_predict(score)
        outcomes = self._outcomes(each_image(images, keep_going=True), rule.score, batch_size, explain=True)
        outcomes = _watched(outcomes, rule)
        return (
            (given, self._explanation(each, rule, top_k) if isinstance(each, Outcome) else each)
            for given, each in outcomes
        )

    def action(self, prediction: Prediction | Explanation, score: str | None = None) -> str | None:
        """What to do with an image.

        Args:
            prediction: What `predict` gave for it.
            score: The one that it was made with, if that was not the default.

        Returns:
            "accept" or "reject"; or with a certified precision, "ask" for an image that is neither sure enough nor
            rejected. None where the score has no threshold.
        """
        return self._rule(score).action(prediction)

    def set_threshold(self, value: float, *, score: str | None = None) -> None:
        """Set a threshold by hand. Nothing is then guaranteed. An export's files stay as they are.

        Args:
            value: An image is accepted from this score on.
            score: Another score than the default, by name.

        Raises:
            InputError: The value is not finite.
        """
        name = self._rule(score).score
        if not math.isfinite(value):
            raise InputError(f"The threshold must be a finite number, not {value}.")
        self._choose_threshold(float(value), name)


def _watched(outcomes: Outcomes, rule: Rule) -> Outcomes:
    """The same, and after the last one a warning if the conditions seem to have changed."""
    latest: deque[Signs] = deque(maxlen=MOST_WATCHED)
    for given, each in outcomes:
        if isinstance(each, Outcome) and each.familiarity is not None and each.clarity is not None:
            latest.append(Signs(each.label, bool(rule.is_ood(each.id_score)), each.familiarity, each.clarity))
        yield given, each
    if rejected_for_conditions(latest):
        warn(ADVICE)
