from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..hub.licenses import check_license
from ..training.destination import Destination
from . import options


def push(
    model: options.Model,
    repo: Annotated[str, Argument(help="The Hub repo, as user/name.", metavar="REPO")],
    private: options.Private = False,
    held_out: Annotated[
        bool, Option(help="Include the features of the held-out photos. `update` needs them to set the threshold.")
    ] = True,
    license: Annotated[
        str | None, Option(help="The licence for the model card, as a Hub id such as apache-2.0.", metavar="ID")
    ] = None,
    backbone: options.Backbone = None,
) -> None:
    """Upload a saved model and its model card to the Hugging Face Hub."""
    check_license(license)
    from ..auto import load_model
    from ..hub.transfer import check_repo_id

    check_repo_id(repo)
    loaded = load_model(model, backbone=backbone, inference_only=True)
    if not held_out and hasattr(loaded, "forget_held_out"):
        loaded.forget_held_out()
    Destination(Path(model), repo, private).push(loaded, flags=["--no-held-out"] * (not held_out), license=license)
