from typing import Any

import datasets
import evaluate
from PIL import Image

from hf_ood_prompt.metrics import segmentation


class FewShotIou(evaluate.Metric):
    """Mean IoU of base and of novel classes, and their mean. Takes `num_labels`, `novel` and `background`."""

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description=self.__doc__,
            citation="",
            inputs_description="predictions, references: masks of class ids, as arrays or images; 255 is ignored.",
            features=datasets.Features({"predictions": datasets.Image(), "references": datasets.Image()}),
        )

    def add_batch(self, *, predictions: Any = None, references: Any = None, **others: Any) -> None:
        """Add masks of any sizes. They are kept as PNGs until `compute`."""
        pairs = [segmentation.checked_masks(*pair) for pair in segmentation.paired(predictions, references)]
        predictions, references = ([Image.fromarray(mask) for mask in side] for side in zip(*pairs, strict=True))
        super().add_batch(predictions=predictions, references=references, **others)

    def add(self, *, prediction: Any = None, reference: Any = None, **others: Any) -> None:
        """Add one predicted mask and its reference."""
        self.add_batch(predictions=[prediction], references=[reference], **others)

    def _compute(self, predictions: Any, references: Any, num_labels: int, **options: Any) -> dict[str, Any]:
        return segmentation.segmentation_metrics(predictions, references, num_labels, **options)
