"""What every frozen model has, whether it gives embeddings or feature maps."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..remote import cache_first
from .hub_kernels import without_kernels
from .precision import compute_dtype

# In a model's config: numbers that describe how an adapter or a classifier's tower changed its base.
CHANGES = "ood_prompt_changes"
# On a model: for "tokenizer" or "image_processor", the name and Hub options of another repo that has it.
ORIGINS = "_ood_prompt_origins"


class FrozenModel(ABC):
    """A transformers model with its image processor, which is loaded when first needed."""

    asked_device: torch.device | None = None
    """Where the user put it, which training then respects."""
    kept_in: str | None = None
    """The folder with a copy of weights that were only in memory."""

    def __init__(
        self,
        model: Any,
        *,
        image_processor: Any = None,
        dtype: str | torch.dtype | None = None,
        hub_options: dict[str, Any] | None = None,
    ) -> None:
        self.model = without_kernels(model)
        self._changes = changes_of(model)
        self._origins = vars(model).get(ORIGINS, {})
        self.asked_dtype = dtype
        self.hub_options = hub_options or {}
        self._hashes: dict[str, tuple[object, str]] = {}
        if image_processor is not None:
            self.image_processor = image_processor
        compute_dtype(self.device, dtype)  # refuses a misspelt name now

    @cached_property
    def image_processor(self) -> Any:
        from transformers import AutoImageProcessor

        # The same pixels whether or not torchvision happens to be installed.
        return self._load_companion(AutoImageProcessor, "image_processor", backend="pil")

    def _load_companion(
        self, auto_class: Any, what: str, is_whole: Callable[[Any], bool] | None = None, **options: Any
    ) -> Any:
        mend = f"Save the model and its processor in one folder and use that, or in Python pass {what}=..."
        if not self.name:
            raise InputError(f"The backbone was built in memory, so its {what} is unknown. {mend}")
        name, hub_options = self._origins.get(what, (self.name, self.hub_options))
        load = partial(auto_class.from_pretrained, name, trust_remote_code=False, **options)
        try:
            return cache_first(load, hub_options, is_whole)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load the {what} of the backbone {name!r}. {mend}") from error

    @property
    def name(self) -> str:
        return self.kept_in or name_of(self.model)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        """Weights that are already in half precision cannot be mixed with the other half precision."""
        dtype, own = compute_dtype(self.device, self.asked_dtype), self.model.dtype
        return dtype if torch.float32 in (dtype, own) else own

    @abstractmethod
    def signature(self) -> list[float]:
        """A few numbers that tell a fine-tuned model from the original."""

    def _hash_of(self, weights: list[Tensor], tower: str = "image") -> str:
        state = (stamp_of(weights), signature_of(weight for weight in weights if weight.numel()))
        if tower not in self._hashes or self._hashes[tower][0] != state:
            digest = hashlib.sha256()
            for weight in weights:
                digest.update(weight.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
            self._hashes[tower] = state, digest.hexdigest()
        return self._hashes[tower][1]


def name_of(model: Any) -> str:
    """Its Hub id, or its folder's absolute path; empty for one that was built in memory."""
    name = str(model.name_or_path or "")
    return os.path.abspath(name) if os.path.isdir(name) else name


def changes_of(model: Any) -> list[float]:
    return list(getattr(model.config, CHANGES, ()))


def note_changes(model: Any, before: Mapping[str, Tensor]) -> None:
    """These join the signature, whose tolerance would otherwise let a slightly adapted model pass for its base."""
    numbers = []
    for name, weight in model.named_parameters():
        if name in before and not torch.equal(weight, before[name]):
            change = (weight.detach() - before[name]).flatten()
            numbers += [float(change.norm()), float(change[len(change) // 3])]
    if numbers:
        setattr(model.config, CHANGES, changes_of(model) + sorted(numbers))


def stamp_of(weights: Iterable[Tensor]) -> list[tuple[int, int]]:
    """It changes when they do, unless that is through `.data`, or they were loaded in inference mode."""
    return [(weight.data_ptr(), 0 if weight.is_inference() else weight._version) for weight in weights]


def signature_of(weights: Iterable[Tensor]) -> list[float]:
    """One number of each weight matrix, in rising order."""
    return sorted(float(matrix.detach().flatten()[matrix.numel() // 3]) for matrix in weights if matrix.ndim > 1)
