"""What the `evaluate` modules share. Importing this imports `evaluate` and `datasets`."""

from typing import Any, ClassVar

import datasets
import evaluate
import numpy as np

from ..errors import InputError
from .detection import as_vector, detection_metrics


class ScoreMetric(evaluate.Metric):
    """A metric of one score and one reference, 0 or 1, for each input. A subclass's docstring describes it."""

    references_mean: ClassVar[str]

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description=self.__doc__,
            citation="",
            inputs_description=f"predictions: one score for each input. references: {self.references_mean}.",
            # float32, which `format="numpy"` would bring back too, ties scores near 1.
            features=datasets.Features(
                {"predictions": datasets.Value("float64"), "references": datasets.Value("int8")}
            ),
        )

    def add_batch(self, *, predictions: Any = None, references: Any = None, **others: Any) -> None:
        """Add scores and their references. A batch that is refused leaves nothing behind."""
        # Checked here, since storing them would turn a reference of 0.7 into 0.
        scores, flags = as_vector("predictions", predictions), as_vector("references", references)
        if scores.size != flags.size:
            raise InputError(f"Got {scores.size} predictions and {flags.size} references. Give one of each per input.")
        if (wrong := flags[(flags != 0) & (flags != 1)]).size:
            raise InputError(f"The references must be {self.references_mean}, not {wrong[0]}.")
        super().add_batch(predictions=scores.tolist(), references=flags.astype(int).tolist(), **others)

    def add(self, *, prediction: Any = None, reference: Any = None, **others: Any) -> None:
        """Add one score and its reference."""
        # `evaluate.combine` passes single values under the plural names.
        prediction, reference = others.pop("predictions", prediction), others.pop("references", reference)
        self.add_batch(predictions=[prediction], references=[reference], **others)


class DetectionMetric(ScoreMetric):
    """Reports the entries of `detection_metrics` that `keys` names."""

    references_mean = "1 for ID and 0 for OOD"
    keys: ClassVar[tuple[str, ...]]

    # All take `tpr` and `positive`, because `evaluate.combine` hands every option to every module.
    def _compute(
        self, predictions: list[float], references: list[int], tpr: float = 0.95, positive: str = "id"
    ) -> dict[str, float]:
        scores, is_id = np.array(predictions, dtype=np.float64), np.array(references, dtype=bool)
        results = detection_metrics(scores[is_id], scores[~is_id], tpr, positive)
        return {key: results[key] for key in self.keys}
