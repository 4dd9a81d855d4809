"""A pipeline that leaves the work to its model's `predict_each`, so that both agree."""

from collections.abc import Iterator
from typing import Any, ClassVar

from torch import nn
from transformers.pipelines.base import Pipeline

from ..errors import InputError, quoted, warn
from ..images.sources import image_sources, is_one_image
from ..images.urls import SECONDS, Url, is_url

NEEDLESS = ("image_processor", "tokenizer", "num_workers", "batch_size")


def run_pipeline(pipeline: Any, inputs: Any, seconds: float, options: dict[str, Any]) -> Any:
    """The results take the form of the inputs. A URL is fetched within `seconds`."""

    def fetchable(image: Any) -> Any:
        return Url(image, seconds) if is_url(image) else image

    if isinstance(inputs, Iterator) and not is_one_image(inputs):
        return (pipeline.postprocess(result) for result in pipeline._forward(map(fetchable, inputs), **options))
    inputs = list(map(fetchable, inputs)) if isinstance(inputs, list | tuple) else fetchable(inputs)
    results = [pipeline.postprocess(result) for result in pipeline._forward(image_sources(inputs), **options)]
    return results[0] if is_one_image(inputs) else results


class PredictingPipeline(Pipeline):
    """One image gives one result, many give a list, and a generator gives a generator."""

    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = _load_tokenizer = False
    model: Any
    task_name: ClassVar[str]
    method: ClassVar[str]
    """As a saved model's config names it."""
    options: ClassVar[tuple[str, ...]]
    """Those of the model's `predict_each`."""

    def __init__(self, model: Any, **kwargs: Any) -> None:
        if isinstance(model, InputError):
            raise model
        if getattr(getattr(model, "config", None), "method", None) != self.method:
            raise InputError(
                f"The {self.task_name} pipeline needs a model from `hf-ood-prompt {self.method}`, "
                f"not {type(model).__name__}."
            )
        kwargs = self._without_needless(kwargs)
        kwargs.pop("local_files_only", None)  # It was for loading, but `pipeline` passes it on.
        kwargs.setdefault("device", model.backbone.device)
        # The parent can only place a transformers model, which here is the backbone.
        super().__init__(model.backbone.model, **kwargs)
        self.model = model.to(self.device) if isinstance(model, nn.Module) else model

    def _without_needless(self, options: dict[str, Any]) -> dict[str, Any]:
        if unused := [name for name in NEEDLESS if options.get(name)]:
            warn(f"The {self.task_name} pipeline does not use {quoted(unused)}. You can leave that out.")
        return {name: value for name, value in options.items() if name not in NEEDLESS}

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        known = (*self.options, "timeout")
        if others := [name for name in options if name not in known]:
            raise InputError(f"The {self.task_name} pipeline has no option {quoted(others)}, only {quoted(known, 10)}.")
        return {}, options, {}

    def __call__(self, inputs: Any = None, *, images: Any = None, **options: Any) -> Any:
        """`images` is another name for `inputs`. An http(s) URL is fetched, within `timeout` seconds."""
        options = self._forward_params | self._sanitize_parameters(**self._without_needless(options))[1]
        seconds = options.pop("timeout", None) or SECONDS
        inputs = images if inputs is None else inputs
        return run_pipeline(self, inputs, seconds, options)

    def preprocess(self, inputs: Any) -> Any:
        return inputs

    def _forward(self, inputs: Any, **options: Any) -> Any:
        for _, result in self.model.predict_each(inputs, **options):
            if isinstance(result, InputError):
                raise result
            yield result

    def save_pretrained(self, save_directory: Any, **kwargs: Any) -> None:
        """The model alone; the parent would copy this module's source beside it."""
        self.model.save_pretrained(save_directory)
