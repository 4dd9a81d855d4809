"""The methods by name, as `recipe` chooses them."""

from ..errors import InputError
from .methods.base import PromptMethod
from .methods.coop import COOP
from .methods.idlike import DEFAULT, PAPER
from .methods.locoop import LOCOOP

RECIPES: dict[str, PromptMethod] = {"default": DEFAULT, "paper": PAPER, "coop": COOP, "locoop": LOCOOP}
BUILT_IN = tuple(RECIPES)


def register_method(name: str, method: PromptMethod) -> None:
    """Make a method of your own a `recipe`. A model saves only its name, so call this before loading one too.

    Args:
        name: The recipe's name.
        method: An instance of your subclass.

    Raises:
        InputError: The name is that of a built-in recipe.
    """
    if name in BUILT_IN or not isinstance(method, PromptMethod):
        raise InputError(f"Give an instance of a PromptMethod, under another name than {', '.join(BUILT_IN)}.")
    RECIPES[name] = method
