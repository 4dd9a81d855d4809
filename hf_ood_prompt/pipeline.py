"""`transformers.pipeline("ood-detection", model=...)`, and the loading and registering of every pipeline."""

import json
import os
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import ResolvedRevision
from transformers import pipelines
from transformers.pipelines.base import Pipeline

from .auto import DETECTORS, load_model_of
from .backbones.checkpoint import has_plain_config
from .detection.prediction import Prediction
from .errors import InputError, quoted, warn
from .hub.tasks import check_function_to_apply
from .images.urls import SECONDS
from .pipeline_tasks.base import run_pipeline
from .pipeline_tasks.segmentation import FewShotSegmentationPipeline
from .pipeline_tasks.selective import SelectiveClassificationPipeline

TASK = "ood-detection"
HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "dtype", "backbone", "encoder", "device")
# `pipeline` passes these to every loader.
ALWAYS_PASSED = ("_from_pipeline", "_commit_hash", "config", "trust_remote_code", "code_revision")


class OODDetectionPipeline(Pipeline):
    """Gives a dict with `action` and the fields of `Prediction`. Many images give a list, and a generator gives one.

    The model's own `predict` does the work, so that both agree, and decoding overlaps with encoding.
    """

    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = _load_tokenizer = False

    def __init__(self, model: Any, **kwargs: Any) -> None:
        if isinstance(model, InputError):
            raise model
        if not hasattr(model, "calibrate"):
            raise InputError(
                f"The {TASK} pipeline needs an ID-like or long-tail model of hf_ood_prompt, not {type(model).__name__}."
            )
        _warn_of_unused({name: kwargs.get(name) for name in ("image_processor", "tokenizer", "num_workers")})
        kwargs.pop("local_files_only", None)  # It was for loading, but `pipeline` passes it on.
        kwargs.setdefault("device", model.backbone.device)
        super().__init__(model, **kwargs)

    def _sanitize_parameters(
        self,
        score: str | None = None,
        top_k: int | None = None,
        function_to_apply: str | None = None,
        timeout: float | None = None,
    ) -> tuple[dict[str, Any], ...]:
        check_function_to_apply(function_to_apply)
        options = {name: value for name, value in (("score", score), ("top_k", top_k)) if value is not None}
        return {"timeout": timeout}, options, {}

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
        function_to_apply: str | None = None,
    ) -> Any:
        """`top_k` adds `top`, a list of the best classes. `images` is another name for `inputs`.

        An http(s) URL is fetched, within `timeout` seconds. `function_to_apply` can only be "softmax" or "default".
        `num_workers` has no effect, and gives a warning.
        """
        _warn_of_unused({"num_workers": num_workers})
        inputs = images if inputs is None else inputs
        options = self._forward_params | self._sanitize_parameters(score, top_k, function_to_apply)[1]
        options["batch_size"] = batch_size or self._batch_size
        seconds = timeout or self._preprocess_params["timeout"] or SECONDS
        return run_pipeline(self, inputs, seconds, options)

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


def _warn_of_unused(options: dict[str, Any]) -> None:
    if unused := [name for name, value in options.items() if value not in (None, 0, "")]:
        warn(f"This pipeline does not use {quoted(unused)}. You can leave that out.")


class _Loader:
    methods: tuple[str, ...] = DETECTORS

    @classmethod
    def from_pretrained(cls, model_id: str, **options: Any) -> Any:
        if isinstance(options.get("device_map"), str) and (device := options.pop("device_map")) != "auto":
            options["device"] = device
        _warn_of_unused({key: value for key, value in options.items() if key not in HUB_OPTIONS + ALWAYS_PASSED})
        options = {key: options[key] for key in HUB_OPTIONS if key in options}
        # For an adapter, transformers has resolved the revision to a commit of the backbone.
        options["revision"] = getattr(options.get("revision"), "initial", options.get("revision"))
        try:
            return load_model_of(cls.methods, model_id, inference_only=True, **options)
        except InputError as error:
            # Raised here, it would be swallowed, and the bare backbone loaded instead.
            return error


@cache
def _stand_in_backbone() -> TemporaryDirectory[str]:
    """`pipeline` reads the backbone's config before it calls the loader, which has no use for it.

    Where the backbone is lost or has no such config, as an adapter has none, this lets it get as far as the loader.
    """
    folder = TemporaryDirectory()
    Path(folder.name, "config.json").write_text(json.dumps({"model_type": "clip"}))
    Path(folder.name, "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": folder.name}))
    return folder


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
        backbone = config.get("base_model_name_or_path")
        if "backbone_signature" in config and not (backbone and has_plain_config(backbone, config["revision"])):
            return os.path.join(_stand_in_backbone().name, "adapter_config.json")
        return file

    def resolve_to_pinned(name: str, revision: str | None, **options: Any) -> str | None:
        commit = (pinned.get() or {}).get(name)
        pinned.set(None)
        return ResolvedRevision(commit, revision) if commit else resolve(name, revision, **options)

    pipelines.find_adapter_config_file, pipelines.resolve_revision = find_and_note, resolve_to_pinned


class _SegmenterLoader(_Loader):
    methods = (FewShotSegmentationPipeline.method,)


class _SelectiveLoader(_Loader):
    methods = (SelectiveClassificationPipeline.method,)


def _register(task: str, pipeline_class: type[Pipeline], loader: type[_Loader]) -> None:
    pipelines.PIPELINE_REGISTRY.register_pipeline(task, pipeline_class=pipeline_class, pt_model=loader, type="image")


_use_pinned_backbones()
_register(TASK, OODDetectionPipeline, _Loader)
_register(FewShotSegmentationPipeline.task_name, FewShotSegmentationPipeline, _SegmenterLoader)
_register(SelectiveClassificationPipeline.task_name, SelectiveClassificationPipeline, _SelectiveLoader)
