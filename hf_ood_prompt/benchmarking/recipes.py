"""The settings of each recipe in a benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import check_choice
from ..idlike.arguments import IDLikeTrainingArguments
from ..idlike.config import IDLikeConfig
from ..idlike.methods.base import PromptMethod
from ..idlike.recipes import RECIPES


@dataclass(frozen=True)
class Settings:
    recipe: str | None
    """None where the user named none."""
    crops: int | None
    keep: int | None
    ood_prompts: int | None
    steps: int | None
    background_top_k: int | None
    lambda_background: float | None

    def config(self, classes: list[str], texts: dict[str, str]) -> IDLikeConfig:
        return IDLikeConfig(
            class_names=classes,
            recipe=self.recipe or "default",
            num_ood_prompts=self.ood_prompts,
            readable_names={name: texts[name] for name in classes if name in texts},
        )

    def arguments(self, folder: str, **run: Any) -> IDLikeTrainingArguments:
        return IDLikeTrainingArguments(
            folder,
            crops=self.crops,
            keep=self.keep,
            max_steps=-1 if self.steps is None else self.steps,
            background_top_k=self.background_top_k,
            lambda_background=self.lambda_background,
            economical=self.ood_prompts is None,
            save_strategy="no",
            disable_tqdm=True,
            **run,
        )

    def check(self, classes: list[str], folder: str) -> None:
        """So that the last recipe is not refused after the first has trained."""
        arguments = self.arguments(folder)
        arguments.resolved(self.config(classes, {}).method, 1.0)
        arguments._check_top_k(len(classes))


def for_each_recipe(recipes: str | Sequence[str] | None, given: Settings) -> list[Settings]:
    """A setting goes to the recipes that have a use for it. One that none of them uses stays, and is refused."""
    if not recipes:
        return [given]
    names = [recipes] if isinstance(recipes, str) else list(dict.fromkeys(recipes))
    for name in names:
        check_choice("recipe", name, RECIPES)
    unused = {name: _unused_by(RECIPES[name]) for name in names}
    unused_by_all = set.intersection(*unused.values())
    each = []
    for name in names:
        dropped: dict[str, Any] = dict.fromkeys(unused[name] - unused_by_all)
        each.append(replace(given, recipe=name, **dropped))
    return each


def _unused_by(method: PromptMethod) -> set[str]:
    is_used = {
        "keep": method.keep > 0,
        "ood_prompts": method.num_ood_prompts > 0,
        "background_top_k": method.regularises_background,
        "lambda_background": method.regularises_background,
    }
    return {name for name, used in is_used.items() if not used}
