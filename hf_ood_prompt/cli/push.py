from typing import Annotated, Any

from typer import Argument, Option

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

    push_and_say(load_model(model, inference_only=True), model, repo, private)


def push_and_say(model: Any, folder: str, repo: str, private: bool) -> None:
    from ..hub.shareable import push_saved

    if commit := push_saved(model, folder, repo, private=private or None):
        say(f"Pushed to {commit.repo_url}")
