from pathlib import Path
from typing import Annotated

from typer import Argument

from . import options
from .destination import Destination


def push(
    model: options.Model,
    repo: Annotated[str, Argument(help="The Hub repo, as user/name.", metavar="REPO")],
    private: options.Private = False,
    backbone: options.Backbone = None,
) -> None:
    """Upload a saved model and its card to the Hub."""
    from ..auto import load_model

    loaded = load_model(model, backbone=backbone, inference_only=True)
    Destination(Path(model), repo, private).push(loaded)
