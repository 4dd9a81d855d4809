from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..training.destination import Destination
from . import options


def push(
    model: options.Model,
    repo: Annotated[str, Argument(help="The Hub repo, as user/name.", metavar="REPO")],
    private: options.Private = False,
    held_out: Annotated[bool, Option(help="Also the held-out photos' features, which `update` uses.")] = True,
    license: Annotated[str | None, Option(help="For the card, such as apache-2.0.", metavar="ID")] = None,
    backbone: options.Backbone = None,
) -> None:
    """Upload a saved model and its card to the Hub."""
    from ..auto import load_model

    loaded = load_model(model, backbone=backbone, inference_only=True)
    if not held_out and hasattr(loaded, "forget_held_out"):
        loaded.forget_held_out()
    Destination(Path(model), repo, private).push(loaded, license=license)
