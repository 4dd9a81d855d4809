"""`from_pretrained`, for any model that can read its files from a folder."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self, Unpack

from torch import nn

from ..backbones.options import LoadOptions
from ..errors import InputError
from .formats import ADAPTER_CONFIG, read_json
from .privacy import LOCAL_ENCODER
from .storage import home_of, stamp_of
from .transfer import reading_model


class Loadable:
    _read_files: ClassVar[Callable[..., Any]]
    """A classmethod that builds the model from a local folder.

    It is given `backbone`, `inference_only`, `with_examples` and the `LoadOptions`. It is given `encoder` and
    `is_trainable` only where the caller set them, and they are refused unless it names them.
    """

    @classmethod
    def from_pretrained(
        cls,
        model_id: str | os.PathLike[str],
        *,
        revision: str | None = None,
        backbone: str | os.PathLike[str] | nn.Module | None = None,
        encoder: str | os.PathLike[str] | None = None,
        is_trainable: bool = False,
        inference_only: bool = False,
        with_examples: bool = True,
        **options: Unpack[LoadOptions],
    ) -> Self:
        """A saved model, on the very commit of the backbone that it was trained on.

        Args:
            model_id: A folder, or a repo on the Hub.
            revision: A branch, tag or commit on the Hub.
            backbone: The same weights, where they have moved: a folder, a Hub id or a model.
            encoder: The same for an ID-like model's second image encoder.
            is_trainable: To train an ID-like model's prompts further.
            inference_only: Drop the text tower, unless predicting needs it. Training and new classes or words do.
            with_examples: With False, the examples are neither downloaded nor read. The decisions are the same.
            **options: Those of `LoadOptions`.

        Returns:
            The model, with its thresholds.

        Raises:
            InputError: The model or its backbone is missing, damaged or of a newer format, or it has no use for an
                option.
        """
        asked: dict[str, Any] = {}
        if encoder is not None:
            asked["encoder"] = encoder
        if is_trainable:
            asked["is_trainable"] = True
        for name in asked:
            if name not in inspect.signature(cls._read_files).parameters:
                raise InputError(f"A {cls.__name__} has no use for {name}. Leave it out.")
        if inference_only and is_trainable:
            raise InputError("inference_only=True contradicts is_trainable=True: training needs the text tower.")
        with reading_model(model_id, revision, with_examples, **options) as folder:
            _check_encoder(folder, encoder)
            model = cls._read_files(
                folder,
                backbone=backbone,
                inference_only=inference_only,
                with_examples=with_examples,
                **asked,
                **options,
            )
            return model._read_from(folder)

    @property
    def _stamps(self) -> dict[Path, str | None]:
        """What each folder that this model was read from held, when it last read or wrote there."""
        return vars(self).setdefault("_folder_stamps", {})

    def _read_from(self, folder: Path) -> Self:
        self._stamps[home_of(folder)] = stamp_of(folder)
        return self


def _check_encoder(folder: Path, given: str | os.PathLike[str] | None) -> None:
    saved = read_json(folder / ADAPTER_CONFIG).get("encoder")
    if given is not None and not saved:
        raise InputError("This model has no second encoder, so it has no use for encoder. Leave it out.")
    is_gone = isinstance(saved, str) and os.path.isabs(saved) and not os.path.isdir(saved)
    if given is None and (saved == LOCAL_ENCODER or is_gone):
        raise InputError(
            "This model's second encoder came from a local folder, which cannot be found. "
            "Say where it is with --encoder (encoder= in Python)."
        )
