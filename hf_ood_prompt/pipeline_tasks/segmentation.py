"""`transformers.pipeline("few-shot-segmentation", model=...)`."""

from typing import Any

import numpy as np
from PIL import Image

from ..defaults import IGNORED
from .base import PredictingPipeline


class FewShotSegmentationPipeline(PredictingPipeline):
    """Answers as transformers' semantic segmentation does: a `label`, a `mask` and no `score` for each class found."""

    task_name = "few-shot-segmentation"
    method = "segment"
    options = ("transductive",)

    def postprocess(self, outputs: Image.Image) -> list[dict[str, Any]]:
        ids = np.asarray(outputs)
        segments = []
        for class_id in np.unique(ids[ids != IGNORED]):
            mask = Image.fromarray(np.where(ids == class_id, 255, 0).astype(np.uint8))
            segments.append({"score": None, "label": self.model.class_names[class_id], "mask": mask})
        return segments
