"""`transformers.pipeline("selective-classification", model=..., attributes=...)`."""

from typing import Any

from ..errors import InputError
from .base import PredictingPipeline


class SelectiveClassificationPipeline(PredictingPipeline):
    """Gives a dict with the fields of `SelectivePrediction`."""

    task_name = "selective-classification"
    method = "selective"
    options = ("attributes", "coverage", "risk", "explain")

    def __call__(self, inputs: Any = None, *, images: Any = None, **options: Any) -> Any:
        if (self._forward_params | options).get("attributes") is None:
            raise InputError(
                "The model chooses among the classes of a table. Give its file as attributes=, to `pipeline` or here."
            )
        if "coverage" in options or "risk" in options:  # A call's aim replaces the pipeline's, of either kind.
            options = {"coverage": None, "risk": None} | options
        return super().__call__(inputs, images=images, **options)

    def postprocess(self, outputs: Any) -> dict[str, Any]:
        return outputs._asdict()
