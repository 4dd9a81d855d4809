"""Opens a saved model of any method."""

import os
from importlib import import_module
from typing import Any, Unpack

from .backbones.options import ModelOptions
from .errors import InputError
from .formats.exports import GRAPH
from .runtime import ExportedDetector, find_export, refuse_export

CLASSES = {
    "idlike": "IDLikeCLIP",
    "longtail": "LongTailDetector",
    "selective": "SelectiveZeroShot",
    "segment": "FewShotSegmenter",
}
# Its config is PEFT's, and names no method.
PEFT_METHOD = "idlike"
DETECTORS = ("idlike", "longtail")


def load_model(
    model_id: str | os.PathLike[str], *, revision: str | None = None, **options: Unpack[ModelOptions]
) -> Any:
    """Open a saved model of any method, or an export.

    Args:
        model_id: A folder, or a repo on the Hub.
        revision: A branch, tag or commit of that repo.
        **options: Those of `ModelOptions`. An export uses only `dtype` and those for the Hub.

    Returns:
        An `IDLikeCLIP`, `LongTailDetector`, `SelectiveZeroShot`, `FewShotSegmenter` or `ExportedDetector`.

    Raises:
        InputError: The model or its backbone is missing, damaged or of a newer format.
    """
    return load_predictor(model_id, tuple(CLASSES), revision=revision, **options)


def load_predictor(model_id: str | os.PathLike[str], methods: tuple[str, ...] = DETECTORS, **options: Any) -> Any:
    """A detector or its export, which holds its backbone and dtype."""
    if os.path.basename(model_id) == GRAPH and os.path.isfile(model_id):
        raise InputError(f"{os.fspath(model_id)!r} is one file of an export. Give the folder that holds it.")
    export = find_export(model_id, **options)
    if export is None:
        return load_model_of(methods, model_id, **options)
    if str(options.get("device") or "cpu") not in ("cpu", "auto"):
        raise InputError(f"An export runs on the CPU, not on {options['device']}. Use the saved model instead.")
    return ExportedDetector(export, dtype=options.get("dtype"))


def load_detector(model_id: str | os.PathLike[str], **options: Any) -> Any:
    """A model that accepts or rejects whole images."""
    return load_model_of(DETECTORS, model_id, **options)


def load_model_of(
    methods: tuple[str, ...],
    model_id: str | os.PathLike[str],
    *,
    revision: str | None = None,
    light: bool = False,
    **options: Any,
) -> Any:
    """With `light`, the caller only predicts by the default score, so a `LightDetector` may serve."""
    refuse_export(model_id)
    from .hub.configs import saved_method
    from .hub.transfer import reading_model

    with reading_model(model_id, revision, **options) as folder:
        method = saved_method(folder) or PEFT_METHOD
        if method not in CLASSES:
            raise InputError(
                f"{os.fspath(model_id)!r} is a model of the method {method!r}. Upgrade hf_ood_prompt to open it."
            )
        if method not in methods:
            command = "hf-ood-prompt" if method in DETECTORS else f"hf-ood-prompt {method}"
            raise InputError(
                f"{os.fspath(model_id)!r} is a {CLASSES[method]}. Use `{command} predict` or `evaluate` on it."
            )
        if light and method == PEFT_METHOD:
            from .light import open_light

            if detector := open_light(folder, **options):
                return detector
        return getattr(import_module(__package__), CLASSES[method]).from_pretrained(folder, **options)
