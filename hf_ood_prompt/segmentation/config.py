"""A segmenter's classes and sizes."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..data.tables import header_key
from ..defaults import IGNORED, MAX_SEED, SEGMENTER_PIXELS
from ..errors import InputError, check_choice, check_range, quoted
from ..hub.configs import ModelConfig
from .class_list import match_classes, read_class_colours, read_class_list, read_class_values
from .legend import Legend

SIZE_LIMITS = {
    "pixels": (32**2, 1536**2),
    "width": (8, 1024),
    "heads": (1, 128),
    "layers": (1, 24),
    "feed_forward": (1, 8192),
    "init_seed": (0, MAX_SEED),
}
NORM_GROUPS = 8


@dataclass
class SegmenterConfig(ModelConfig):
    """A segmenter's classes and sizes.

    Args:
        class_names: The class of each mask value, from 0, or the file that lists them.
        novel: The classes to leave for `adapt`. In base training, their pixels are background.
        background: The class that stands for all else. Without one, the model has an internal one.
        pixels: Photos are resized to about this many pixels, keeping their shape.
        width: Of the decoder.
        heads: Its attention heads.
        layers: Its layers.
        feed_forward: Its hidden size.
        init_seed: Of its first weights.
    """

    method = "segment"

    novel: list[str] = field(default_factory=list)
    background: str | None = None
    pixels: int = SEGMENTER_PIXELS
    width: int = 64
    heads: int = 4
    layers: int = 3
    feed_forward: int = 256
    init_seed: int = 0
    # Filled in by the package.
    base: list[str] = field(default_factory=list, kw_only=True)
    adapted: bool = field(default=False, kw_only=True)
    recipe: str = field(default="default", kw_only=True)
    novel_to_base: bool = field(default=True, kw_only=True)
    colours: list[str] | None = field(default=None, kw_only=True)
    mask_values: list[int] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(file := self.class_names, str | os.PathLike):
            self.class_names = read_class_list(file)
            self.colours = read_class_colours(file)
            self.mask_values = read_class_values(file)
        super().__post_init__()
        if self.colours and len(set(self.colours)) != len(self.class_names):
            raise InputError(
                "Several classes have the same colour, so masks cannot tell them apart. Give each its own."
            )
        if self.mask_values and len(set(self.mask_values)) != len(self.class_names):
            raise InputError("mask_values must give each class a value of its own.")
        check_range("The number of classes in masks", len(self.class_names), 1, IGNORED)
        for name, (low, high) in SIZE_LIMITS.items():
            check_range(name, getattr(self, name), low, high)
        check_choice("recipe", self.recipe, ["default", "paper"])
        if self.width % self.heads or self.width % NORM_GROUPS:
            raise InputError(f"width must be a multiple of heads and of {NORM_GROUPS}, and is {self.width}.")
        novel = [self.novel] if isinstance(self.novel, str) else self.novel
        self.novel = sorted(match_classes(novel, self.class_names, "The novel class"), key=self.class_names.index)
        if self.background is not None:
            (self.background,) = match_classes([self.background], self.class_names, "The background class")
        others = [name for name in self.class_names if name not in (*self.novel, self.background)]
        mend = " Number the masks by the model's own list of classes, with new ones added at its end."
        self.base = match_classes(self.base or others, self.class_names, "The model's base class", mend)
        if known := [name for name in self.novel if name in (*self.base, self.background)]:
            raise InputError(f"{quoted(known)} cannot be novel: it is a base class of the model, or its background.")
        if not self.base:
            raise InputError("Every class is novel or background. Leave at least one base class to train on.")

    def with_novel(
        self, novel: Iterable[str] | None, class_names: Sequence[str] | str | os.PathLike[str] | None, **settings: Any
    ) -> Self:
        """That of the adapted model. Another list of classes may add some, and number them anew.

        Args:
            novel: By default, those left out of base training.
            class_names: By default, the same.
            **settings: Other fields to change.

        Returns:
            A copy.

        Raises:
            InputError: There is no class to add.
        """
        if class_names is not None:
            settings |= {"class_names": class_names, "colours": None, "mask_values": None}
        settings["novel"] = self.novel if novel is None else novel
        adapted = replace(self, adapted=True, **settings)
        if not adapted.novel:
            raise InputError("There is no class to add. Name the novel classes with --novel (novel= in Python).")
        return adapted

    def ids(self, names: list[str]) -> list[int]:
        """The id of each name, which is its value in predicted masks.

        Args:
            names: Classes.
        """
        return [self.class_names.index(name) for name in names]

    @property
    def legend(self) -> Legend:
        """How masks are read."""
        named = (name for name in self.class_names if header_key(name) == "background")
        background = self.background or next(named, None)
        background_id = None if background is None else self.class_names.index(background)
        return Legend(len(self.class_names), self.colours, self.mask_values, background_id)

    @property
    def added(self) -> list[str]:
        """The novel classes that the model has learned."""
        return self.novel if self.adapted else []

    @property
    def unlearned(self) -> list[str]:
        return [name for name in self.class_names if name not in (*self.base, self.background, *self.added)]

    @property
    def output_ids(self) -> list[int]:
        """The mask value of each logit: base classes, background, added classes."""
        background = IGNORED if self.background is None else self.class_names.index(self.background)
        return [*self.ids(self.base), background, *self.ids(self.added)]

    @property
    def target_table(self) -> np.ndarray:
        """[256]: the logit that each mask value trains; -1 where it is ignored."""
        table = np.full(IGNORED + 1, len(self.base))
        table[self.output_ids] = np.arange(len(self.output_ids))
        table[IGNORED] = -1
        return table
