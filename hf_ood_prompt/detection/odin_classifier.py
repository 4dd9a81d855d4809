"""ODIN on any transformers image classifier."""

import os
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .. import defaults
from ..backbones.loading import load_classifier
from ..embedding.image_set import ImageSet
from ..images.decoding import ImageSource, decode_image
from ..images.sources import image_sources
from .odin import EPSILONS, TEMPERATURES, OdinScorer, OdinSettings
from .prediction import Prediction, decide
from .thresholds import Threshold, check_enough_photos, conformal_threshold


class ODIN:
    """Scores an `AutoModelForImageClassification`, such as microsoft/resnet-50. Nothing is trained."""

    def __init__(
        self, model: Any, image_processor: Any, *, temperature: float = 1000.0, epsilon: float = 0.0014
    ) -> None:
        self.model, self.image_processor = model.eval(), image_processor
        self._settings = OdinSettings(temperature, epsilon)
        self._scorer = OdinScorer(self._logits, self._pixels, image_processor)
        self.threshold: float | None = None

    @classmethod
    def from_pretrained(
        cls, model_id: str | os.PathLike[str], *, temperature: float = 1000.0, epsilon: float = 0.0014, **options: Any
    ) -> Self:
        """`options`: revision, device, token, cache_dir, local_files_only."""
        return cls(*load_classifier(model_id, **options), temperature=temperature, epsilon=epsilon)

    @property
    def settings(self) -> OdinSettings:
        return self._settings

    def _logits(self, pixels: Tensor) -> Tensor:
        return self.model(pixel_values=pixels.to(self.model.device, self.model.dtype)).logits.cpu()

    def _pixels(self, source: ImageSource) -> Tensor:
        return self.image_processor(decode_image(source), return_tensors="pt")["pixel_values"]

    def score(self, images: Any) -> np.ndarray:
        return self._scorer.score(image_sources(images), self.settings).numpy()

    def tune(
        self,
        id_images: Any,
        ood_images: Any,
        *,
        temperatures: Iterable[float] = TEMPERATURES,
        epsilons: Iterable[float] = EPSILONS,
    ) -> OdinSettings:
        """Take the settings with the lowest FPR95 on validation images. The threshold lapses."""
        known, unknown = ImageSet.of(id_images, "id").sources, ImageSet.of(ood_images, "ood").sources
        self._settings, self.threshold = self._scorer.search(known, unknown, temperatures, epsilons), None
        return self.settings

    def calibrate(self, images: Any, *, tpr: float = defaults.TPR) -> Threshold:
        """Set the threshold on ID photos that had no part in training or tuning."""
        sources = ImageSet.of(images, "calibration").sources
        check_enough_photos(len(sources), tpr)
        threshold = conformal_threshold(self._scorer.score(sources, self.settings), tpr)
        self.threshold = threshold.value
        return threshold

    def predict(self, images: Any) -> list[Prediction]:
        sources, is_ood = image_sources(images), decide("odin", self.threshold)
        predictions = []
        for source, score in zip(sources, self._scorer.score(sources, self.settings).tolist(), strict=True):
            with torch.no_grad():
                confidence, label = self._logits(self._pixels(source))[0].float().softmax(-1).max(-1)
            predictions.append(
                Prediction(self.model.config.id2label[int(label)], float(confidence), score, is_ood(score))
            )
        return predictions
