"""`transformers.pipeline("ood-detection", model=...)`."""

import json
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from huggingface_hub import ResolvedRevision
from transformers import pipelines
from transformers.pipelines.base import Pipeline

from .auto import load_detector
from .detection.prediction import Prediction
from .errors import InputError

TASK = "ood-detection"
HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "dtype", "backbone")


class OODDetectionPipeline(Pipeline):
    """The fields of `Prediction` and `action`: a dict for one image, a list for many, lazily for a generator.

    The model's own `predict` does the work, so that both agree, and decoding overlaps with encoding.
    """

    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = _load_tokenizer = False

    def __init__(self, model: Any, **kwargs: Any) -> None:
        if isinstance(model, InputError):
            raise model
        if not hasattr(model, "calibrate"):
            raise InputError(f"The {TASK} pipeline needs a detector of hf_ood_prompt, not a {type(model).__name__}.")
        kwargs.pop("local_files_only", None)  # It was for loading, but `pipeline` passes it on.
        kwargs.setdefault("device", model.backbone.device)
        super().__init__(model, **kwargs)

    def _sanitize_parameters(self, score: str | None = None, top_k: int | None = None) -> tuple[dict[str, Any], ...]:
        return {}, {name: value for name, value in (("score", score), ("top_k", top_k)) if value is not None}, {}

    def __call__(
        self,
        inputs: Any = None,
        *,
        images: Any = None,
        score: str | None = None,
        top_k: int | None = None,
        batch_size: int | None = None,
        num_workers: int | None = None,
        timeout: float | None = None,
    ) -> Any:
        """`top_k` adds `top`, the best classes. `images` is another name for `inputs`. `num_workers` has no effect.

        An http(s) URL is fetched, within `timeout` seconds.
        """
        from .images.sources import image_sources, is_one_image
        from .images.urls import SECONDS, Url, is_url

        def fetchable(image: Any) -> Any:
            return Url(image, timeout or SECONDS) if is_url(image) else image

        inputs = images if inputs is None else inputs
        options = self._forward_params | self._sanitize_parameters(score, top_k)[1]
        options["batch_size"] = batch_size or self._batch_size
        if isinstance(inputs, Iterator) and not is_one_image(inputs):
            return (self.postprocess(result) for result in self._forward(map(fetchable, inputs), **options))
        inputs = list(map(fetchable, inputs)) if isinstance(inputs, list | tuple) else fetchable(inputs)
        results = [self.postprocess(result) for result in self._forward(image_sources(inputs), **options)]
        return results[0] if is_one_image(inputs) else results

    def preprocess(self, inputs: Any) -> Any:
        return inputs

    def _forward(self, inputs: Any, **options: Any) -> Any:
        each = self.model.explain_each if "top_k" in options else self.model.predict_each
        for _, result in each(inputs, **options):
            yield result, None if isinstance(result, InputError) else self.model.action(result, options.get("score"))

    def postprocess(self, outputs: Any) -> dict[str, Any]:
        result, action = outputs
        if isinstance(result, InputError):
            raise result
        values = result._asdict() if isinstance(result, Prediction) else result.to_dict()
        return {name: values[name] for name in (*Prediction._fields, "top") if name in values} | {"action": action}

    def save_pretrained(self, save_directory: Any, **kwargs: Any) -> None:
        """The model alone; the parent would copy this module's source beside it."""
        self.model.save_pretrained(save_directory)


class _Loader:
    @classmethod
    def from_pretrained(cls, model_id: str, **options: Any) -> Any:
        options = {key: options[key] for key in HUB_OPTIONS if key in options}
        # For an adapter, transformers has resolved the revision to a commit of the backbone.
        options["revision"] = getattr(options.get("revision"), "initial", options.get("revision"))
        try:
            return load_detector(model_id, inference_only=True, **options)
        except InputError as error:
            # Raised here, it would be swallowed, and the bare backbone loaded instead.
            return error


def _use_pinned_backbones() -> None:
    """`pipeline` looks in the backbone's repo for the adapter's revision, or without one for the main branch.

    The first does not exist, and the second need not be cached. It has no hook for that, so the two helpers that it
    calls in turn are wrapped. For other packages' adapters, they do as before.
    """
    find, resolve = pipelines.find_adapter_config_file, pipelines.resolve_revision
    pinned: ContextVar[dict[str, str] | None] = ContextVar("pinned", default=None)

    def find_and_note(*arguments: Any, **options: Any) -> str | None:
        file = find(*arguments, **options)
        config = json.loads(Path(file).read_bytes()) if file else {}
        pinned.set({config["base_model_name_or_path"]: config["revision"]} if "backbone_signature" in config else None)
        return file

    def resolve_to_pinned(name: str, revision: str | None, **options: Any) -> str | None:
        commit = (pinned.get() or {}).get(name)
        pinned.set(None)
        return ResolvedRevision(commit, revision) if commit else resolve(name, revision, **options)

    pipelines.find_adapter_config_file, pipelines.resolve_revision = find_and_note, resolve_to_pinned


_use_pinned_backbones()
pipelines.PIPELINE_REGISTRY.register_pipeline(TASK, pipeline_class=OODDetectionPipeline, pt_model=_Loader, type="image")
