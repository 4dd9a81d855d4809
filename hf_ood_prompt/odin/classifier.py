"""ODIN on any transformers image classifier."""

import os
from collections.abc import Iterable
from typing import Any, Self, Unpack

import numpy as np
import torch
from torch import Tensor

from .. import defaults
from ..backbones.hub_kernels import without_kernels
from ..backbones.loading import load_classifier
from ..backbones.options import BackboneOptions
from ..backbones.precision import autocast
from ..detection.odin import EPSILONS, TEMPERATURES, OdinScorer, OdinSettings, true_float32
from ..detection.prediction import Prediction
from ..detection.rule import Rule
from ..detection.thresholds import Threshold, check_enough_photos, conformal_threshold
from ..embedding.image_set import ImageSet
from ..images.decoding import ImageSource, decode_image
from ..images.sources import Images, image_sources


class ODIN:
    """Scores an `AutoModelForImageClassification`, such as microsoft/resnet-50. Nothing is trained.

    Args:
        model: The classifier.
        image_processor: Its processor.
        temperature: T.
        epsilon: The step, in [0, 1] pixel units.
    """

    def __init__(
        self, model: Any, image_processor: Any, *, temperature: float = 1000.0, epsilon: float = 0.0014
    ) -> None:
        self.model = without_kernels(model).eval()
        self.image_processor = image_processor
        self._settings = OdinSettings(temperature, epsilon)
        self._scorer = OdinScorer(self._logits, self._pixels, image_processor)
        self.threshold: float | None = None

    @classmethod
    def from_pretrained(
        cls,
        model_id: str | os.PathLike[str],
        *,
        temperature: float = 1000.0,
        epsilon: float = 0.0014,
        **options: Unpack[BackboneOptions],
    ) -> Self:
        """Load a classifier.

        Args:
            model_id: A folder, or a repo on the Hub.
            temperature: T.
            epsilon: The step, in [0, 1] pixel units.
            **options: `revision`, `device`, `token`, `cache_dir` and `local_files_only`.

        Returns:
            ODIN on it, without a threshold.

        Raises:
            InputError: It has no safetensors weights.
        """
        return cls(*load_classifier(model_id, **options), temperature=temperature, epsilon=epsilon)

    @property
    def settings(self) -> OdinSettings:
        return self._settings

    def _logits(self, pixels: Tensor) -> Tensor:
        with autocast(self.model.device, torch.float32):
            return self.model(pixel_values=pixels.to(self.model.device, self.model.dtype)).logits.cpu()

    def _pixels(self, source: ImageSource) -> Tensor:
        return self.image_processor(decode_image(source), return_tensors="pt")["pixel_values"]

    def score(self, images: Images) -> np.ndarray:
        """Score each image.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.

        Returns:
            [N], higher for in-distribution images.

        Raises:
            UnreadableImageError: An image cannot be read.
        """
        return self._scorer.score(image_sources(images), self.settings).numpy()

    def tune(
        self,
        id_images: Images,
        ood_images: Images,
        *,
        temperatures: Iterable[float] = TEMPERATURES,
        epsilons: Iterable[float] = EPSILONS,
    ) -> OdinSettings:
        """Take the settings with the lowest FPR95 on validation images. The threshold lapses.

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
        known, unknown = ImageSet.of(id_images, "id").sources, ImageSet.of(ood_images, "ood").sources
        self._settings, self.threshold = self._scorer.search(known, unknown, temperatures, epsilons), None
        return self.settings

    def calibrate(self, images: Images, *, tpr: float = defaults.TPR) -> Threshold:
        """Set the threshold.

        Args:
            images: In-distribution photos that had no part in training or tuning.
            tpr: The share of known photos to accept.

        Returns:
            The threshold.

        Raises:
            InputError: The photos are too few for `tpr`.
        """
        sources = ImageSet.of(images, "calibration").sources
        check_enough_photos(len(sources), tpr)
        threshold = conformal_threshold(self._scorer.score(sources, self.settings), tpr)
        self.threshold = threshold.value
        return threshold

    def predict(self, images: Images) -> list[Prediction]:
        """Label each image, and say whether it is out of distribution.

        Args:
            images: One image or many: paths, folders, PIL images, arrays, open files, or a data set.

        Returns:
            One prediction for each image, in order.

        Raises:
            UnreadableImageError: An image cannot be read.
        """
        sources = image_sources(images)
        rule = Rule("odin", self.threshold)
        rule.warn_if_incomplete()
        predictions = []
        for source, score in zip(sources, self._scorer.score(sources, self.settings).tolist(), strict=True):
            with torch.no_grad(), true_float32():
                confidence, label = self._logits(self._pixels(source))[0].float().softmax(-1).max(-1)
            predictions.append(
                Prediction(self.model.config.id2label[int(label)], float(confidence), score, rule.is_ood(score))
            )
        return predictions
