"""The adapter's PEFT config."""

import os
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np
from peft import PeftConfig

from ..data.labels import checked_class_names, class_texts, readable_names_of
from ..defaults import MAX_SEED
from ..errors import InputError, check_choice, check_range
from ..hub.formats import FORMAT_VERSION, check_format_version, with_whole_names
from .methods.base import PromptMethod
from .recipes import RECIPES

MAX_OOD_PROMPTS = 10_000
MAX_CONTEXT_TOKENS = 256
MAX_LEARNED_TOKENS = 500_000
RANDOM_CONTEXT_TOKENS = 16


class IDLikePeftType(StrEnum):
    """PEFT's own enum is closed to other packages, and some of its code wants `.value`."""

    IDLIKE = "IDLIKE"


@dataclass
class IDLikeConfig(PeftConfig):
    """K prompts `[v1..vL] {class}.` and C OOD prompts `[u1..uL] [w_c].`, where v, u and w are learned.

    Args:
        class_names: The K classes, in the order of the logits, spelled as predictions should spell them.
        recipe: "default", "paper", "coop", "locoop", or one from `register_method`. It fills in what is left as None,
            here and in `IDLikeTrainingArguments`.
        readable_names: What the text encoder reads for a class, by class name. Otherwise it reads the name with `_` and
            `-` as spaces.
        num_ood_prompts: C.
        num_context_tokens: L. By default the length of `context_text`, or 16 with random initialisation.
        context_init: "text" starts the contexts as `context_text`, after random tokens where L is larger. Or "random".
        context_text: The words that they start as.
        class_specific_context: One context for each prompt, in place of one for the ID and one for the OOD prompts.
        init_std: The spread of random tokens. In the default recipe, that of the backbone's own tokens.
        init_seed: The seed of the random tokens. By default, that of the training run.
        encoder: A second image encoder, such as "facebook/dinov2-base", as a Hub id or a folder. Its prototypes become
            one more term of the default score, and every image passes through it too.
    """

    class_names: list[str] = field(default_factory=list)
    recipe: str = "default"
    readable_names: dict[str, str] = field(default_factory=dict)
    num_ood_prompts: int | None = None
    num_context_tokens: int | None = None
    context_init: str | None = None
    context_text: str = "a photo of a"
    class_specific_context: bool = False
    init_std: float | None = None
    init_seed: int | None = None
    # Filled in by the package.
    target_modules: list[str] = field(default_factory=lambda: ["token_embedding"])
    backbone_signature: list[float] | None = None
    format_version: int = FORMAT_VERSION
    encoder: str | None = None
    encoder_revision: str | None = None
    encoder_signature: list[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        # PEFT's wrappers for tasks all expect text models, so a task_type has no effect.
        self.peft_type, self.task_type = IDLikePeftType.IDLIKE, None
        check_choice("recipe", self.recipe, RECIPES)
        recipe = RECIPES[self.recipe]
        for name in ("num_ood_prompts", "context_init", "init_std"):
            if getattr(self, name) is None:
                setattr(self, name, getattr(recipe, name))
        check_choice("context_init", str(self.context_init), ("text", "random"))
        if self.num_context_tokens is None and self.context_init == "random":
            self.num_context_tokens = RANDOM_CONTEXT_TOKENS
        self.class_names = checked_class_names(self.class_names)
        self.readable_names = readable_names_of(self.class_names, self.readable_names)
        self._check_sizes()
        if self.encoder is not None:
            self.encoder = os.fspath(self.encoder)
            if recipe.decides_alone:
                raise InputError(
                    f"The {self.recipe} recipe decides by its prompts alone, so it has no use for an encoder."
                )

    def _check_sizes(self) -> None:
        check_range("The seed", self.init_seed or 0, 0, MAX_SEED)
        if self.method.num_ood_prompts:
            check_range("num_ood_prompts", self.ood_count, 1, MAX_OOD_PROMPTS)
        elif self.ood_count:
            raise InputError(f"The {self.recipe} recipe has no OOD prompts. Leave num_ood_prompts out.")
        for name in ("num_ood_prompts", "num_context_tokens", "init_seed"):
            if isinstance(getattr(self, name), np.integer):  # which JSON cannot hold
                setattr(self, name, int(getattr(self, name)))
        if self.init_std is not None and not 0 < self.init_std < 100:
            raise InputError(f"init_std must be a small positive number, not {self.init_std!r}.")
        if self.num_context_tokens is not None:
            check_range("num_context_tokens", self.num_context_tokens, 1, MAX_CONTEXT_TOKENS)
            tokens = sum(rows * length for rows, length in self.token_shapes().values())
            check_range("The number of learned tokens", tokens, 1, MAX_LEARNED_TOKENS)

    @classmethod
    def check_kwargs(cls, **kwargs: Any) -> dict[str, Any]:
        """PEFT calls this on what it has read from a file."""
        check_format_version(kwargs.get("format_version"), "This adapter")
        return with_whole_names(kwargs)

    @property
    def method(self) -> PromptMethod:
        return RECIPES[self.recipe]

    @property
    def ood_count(self) -> int:
        assert self.num_ood_prompts is not None
        return self.num_ood_prompts

    @property
    def class_texts(self) -> list[str]:
        return class_texts(self.class_names, self.readable_names)

    def token_shapes(self) -> dict[str, tuple[int, int]]:
        """(rows, tokens in a row) of each learned tensor, in the order in which negative token ids count them."""
        assert self.num_context_tokens is not None
        specific = self.class_specific_context
        return {
            "idlike_id_context": (len(self.class_names) if specific else 1, self.num_context_tokens),
            "idlike_ood_context": (self.ood_count if specific else min(1, self.ood_count), self.num_context_tokens),
            "idlike_ood_words": (self.ood_count, 1),
        }
