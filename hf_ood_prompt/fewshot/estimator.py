"""A model's examples and the head that was fitted to them."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..analysis.calibration import NewPhotos
from ..backbones.base import Backbone
from ..data.sampling import MAX_HELD_OUT
from ..detection.estimator import Estimator
from ..detection.thresholds import Threshold
from ..embedding.copies import remember_sketches
from .examples import Examples, Photo, Role
from .fit import fit_and_validate
from .head import FewShotHead
from .validation import Validation


class FewShotEstimator(Estimator[FewShotHead]):
    """Every change is an edit of `examples`. The head follows when it is next needed; a saved one is used as it is.

    A subclass supplies the embeddings of the classes' names and prompts.
    """

    backbone: Backbone

    def __init__(self) -> None:
        self._examples: Examples | None = None
        self._head: FewShotHead | None = None
        self.validated: tuple[FewShotHead, Validation] | None = None

    @property
    @abstractmethod
    def class_texts(self) -> dict[str, str]:
        """What the text encoder reads, by class."""

    @property
    @abstractmethod
    def readable_names(self) -> Mapping[str, str]:
        """Those of the texts that the user gave."""

    @property
    @abstractmethod
    def prompts_decide_alone(self) -> bool:
        """As in the paper."""

    @abstractmethod
    def check_texts(self, class_texts: Sequence[str], words: Sequence[str]) -> None:
        """Before long work: these can be encoded."""

    @abstractmethod
    def embed_classes(self, texts: list[str], like: list[int | None]) -> tuple[Tensor, Tensor, Tensor, list[int]]:
        """`zero_shot`, `names` and `prompts` [len(texts), D], and the present class whose learned context each has.

        That is the class `like`, or with None, the one of the closest name.
        """

    @abstractmethod
    def set_classes(self, head: FewShotHead, readable_names: Mapping[str, str], context_rows: list[int]) -> None:
        """Take a head with other classes, each with the learned context of one of the present ones."""

    @abstractmethod
    def _untrained(self, distributed: bool) -> Examples:
        """The examples of a model that has seen no photo."""

    @abstractmethod
    def _new_prompts(self, distributed: bool) -> Tensor | None:
        """[K + C, D], if the learned tokens have changed since the last call."""

    @property
    def has_examples(self) -> bool:
        return self._examples is not None

    @torch.no_grad()
    def examples(self, distributed: bool = False) -> Examples:
        """As they were left, for work that does not read the learned prompts and need not wait for them."""
        self._examples = self._examples or self._untrained(distributed)
        return self._examples

    def set_examples(self, examples: Examples) -> None:
        self._examples = examples

    @torch.no_grad()
    def head(self, distributed: bool = False) -> FewShotHead:
        examples = self.examples(distributed)
        if (prompts := self._new_prompts(distributed)) is not None:
            examples = self._examples = examples.changed(prompts=prompts)
        if self._head is None or self._head.examples is not examples:
            self._head = self._fit(examples, self._head)
        return self._head

    def _fit(self, examples: Examples, earlier: FewShotHead | None) -> FewShotHead:
        self.validated = fit_and_validate(examples, earlier)
        return self.validated[0]

    def validation(self) -> Validation:
        """Of the head's default score. An update needs it before and after, so the last one is kept."""
        head = self.head()
        if self.validated is None or self.validated[0] is not head:
            self.validated = head, Validation.of(head, default_only=True)
        return self.validated[1]

    def set_head(self, head: FewShotHead) -> None:
        self._examples, self._head = head.examples, head

    def record(self, **facts: Any) -> None:
        head = self.head()
        self.set_head(replace(head, examples=replace(head.examples, **facts)))

    def set_thresholds(self, thresholds: Mapping[str, Threshold]) -> None:
        head = self.head()
        given = {name: each for name, each in head.examples.given_thresholds.items() if name in thresholds}
        given |= {name: each for name, each in thresholds.items() if each != head.thresholds.get(name)}
        if (
            all(
                replace(each, certificate=None) == replace(head.thresholds.get(name, each), certificate=None)
                for name, each in given.items()
            )
            and thresholds.keys() == head.thresholds.keys()
        ):
            # At most a certificate is new. It is of this very head, which an older release may have fitted.
            self.set_head(
                replace(head, examples=replace(head.examples, given_thresholds=given), thresholds=dict(thresholds))
            )
        else:
            self.set_head(self._fit(replace(head.examples, given_thresholds=given), head))

    def doubt_calibration(self) -> None:
        self.set_examples(replace(self.examples(), calibration_is_doubted=True))

    def with_calibration(self, known: NewPhotos, unknown: NewPhotos | None, tpr: float, fpr: float) -> FewShotHead:
        head, photos = self.head(), []
        for new in filter(None, (known, unknown)):
            # Beyond this many, the thresholds are set on all, and a later change sets them on an even sample.
            rows = slice(None, None, math.ceil(len(new.features) / MAX_HELD_OUT))
            features, digests = new.features[rows], new.digests[rows]
            guesses = [head.examples.classes[label] if new is known else None for label in head.classify(features)[0]]
            photos += [Photo(*each, Role.CALIBRATION) for each in zip(features, guesses, digests, strict=True)]
            remember_sketches(digests, new.sketches[rows])
        return self._fit(head.examples.calibrated_on(photos, tpr, fpr if unknown else None), head)
