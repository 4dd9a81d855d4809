"""Named sets of defaults. Any single setting can be overridden."""

from dataclasses import dataclass

from ..backbones.loading import DEFAULT_BACKBONE


@dataclass(frozen=True)
class Recipe:
    backbone: str
    # The adapter. None stands for a value that follows from the backbone.
    context_init: str
    init_std: float | None
    num_ood_prompts: int
    # Mining and training
    crops: int
    keep: int
    crops_a_kept: int
    """Where only one of `crops` and `keep` is given."""
    mines_words: bool
    out_loss: str
    learning_rate: float | None
    photos_per_step: int
    epochs: int | None
    steps: int | None


RECIPES = {
    "default": Recipe(
        backbone=DEFAULT_BACKBONE,
        context_init="text",
        init_std=None,
        num_ood_prompts=4,
        crops=2,
        keep=1,
        crops_a_kept=4,
        mines_words=True,
        out_loss="eq4",
        learning_rate=None,
        # A step costs one pass over all prompts however many photos it sees, so few large steps are the fast way.
        photos_per_step=1024,
        epochs=None,
        steps=5,
    ),
    "paper": Recipe(
        backbone="openai/clip-vit-base-patch16",
        context_init="random",
        init_std=0.02,
        num_ood_prompts=100,
        crops=256,
        keep=32,
        crops_a_kept=8,
        mines_words=False,
        out_loss="eq5",
        learning_rate=5e-3,
        photos_per_step=1,
        epochs=3,
        steps=None,
    ),
}

# Where a recipe names no learning rate, it is this share of the token embeddings' standard deviation.
RELATIVE_LEARNING_RATE = 0.2
