import shlex
from typing import Annotated, Any

from typer import Argument, Option

from ..errors import InputError
from . import options
from .output import say

Private = Annotated[bool, Option("--private", help="Make a new Hub repo private.")]


def push(
    model: options.Model,
    repo: Annotated[str, Argument(help="The Hub repo, as user/name.", metavar="REPO")],
    private: Private = False,
) -> None:
    """Upload a saved model and its card to the Hub."""
    from ..auto import load_model

    push_saved(load_model(model, inference_only=True), model, repo, private)


def push_saved(model: Any, folder: str, repo: str, private: bool) -> None:
    try:
        commit = model.push_to_hub(repo, private=private or None)
    except InputError as error:
        again = shlex.join(["hf-ood-prompt", "push", folder, repo, *["--private"] * private])
        raise InputError(f"{error}\nThe model is safe in {folder!r}. Push it again with: {again}") from error
    if commit:
        say(f"Pushed to {commit.repo_url}")
