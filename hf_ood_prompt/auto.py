"""Opens a saved model of any method."""

import os
from importlib import import_module
from typing import Any

from .errors import InputError

CLASSES = {
    "idlike": "IDLikeCLIP",
    "longtail": "LongTailDetector",
    "selective": "SelectiveZeroShot",
    "segment": "FewShotSegmenter",
}
# Its config is PEFT's, and names no method.
PEFT_METHOD = "idlike"
DETECTORS = ("idlike", "longtail")


def load_model(model_id: str | os.PathLike[str], *, revision: str | None = None, **options: Any) -> Any:
    """A saved model of any method, from a folder or the Hub. `options` are those of its class's `from_pretrained`."""
    return load_model_of(tuple(CLASSES), model_id, revision=revision, **options)


def load_detector(model_id: str | os.PathLike[str], **options: Any) -> Any:
    """A model that accepts or rejects whole images."""
    return load_model_of(DETECTORS, model_id, **options)


def load_model_of(
    methods: tuple[str, ...],
    model_id: str | os.PathLike[str],
    *,
    revision: str | None = None,
    **options: Any,
) -> Any:
    from .hub.configs import saved_method
    from .hub.transfer import locate_model

    folder = locate_model(model_id, revision, **options)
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
    return getattr(import_module(__package__), CLASSES[method]).from_pretrained(folder, **options)
