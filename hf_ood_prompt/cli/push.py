from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import InputError
from ..hub.licenses import check_license
from ..progress import say
from ..training.destination import Destination
from . import options


def push(
    model: options.ModelOrExport,
    repo: Annotated[str, Argument(help="The Hub repo, as user/name.", metavar="REPO")],
    private: options.Private = False,
    with_examples: Annotated[
        bool,
        Option(
            "--with-examples",
            help="Also upload the photos' features, which reveal what they show. `update` needs them.",
        ),
    ] = False,
    held_out: Annotated[bool, Option(help="With --with-examples, include those of the held-out photos.")] = True,
    license: Annotated[
        str | None, Option(help="The licence for the model card, as a Hub id such as apache-2.0.", metavar="ID")
    ] = None,
    backbone: options.Backbone = None,
    encoder: options.Encoder = None,
) -> None:
    """Upload a saved model or an export, and its card, to the Hugging Face Hub, without its examples."""
    check_license(license)
    from ..auto import load_model
    from ..hub.transfer import check_repo_id
    from ..runtime import ExportedDetector, find_export

    check_repo_id(repo)
    if folder := find_export(model):
        if backbone or encoder or not held_out:
            raise InputError("An export is pushed as it is. Leave out --backbone, --encoder and --no-held-out.")
        export = ExportedDetector(folder, runtime="onnxruntime")  # which opens sooner
        if commit := export.push_to_hub(repo, with_examples=with_examples, private=private or None, license=license):
            say(f"Pushed to {commit.repo_url}")
        return
    loaded = load_model(model, backbone=backbone, encoder=encoder, inference_only=True, with_examples=with_examples)
    flags = []
    if not held_out and not with_examples:
        say("--no-held-out is not needed: without --with-examples, a push leaves out all of the examples.")
    elif not held_out:
        if not hasattr(loaded, "forget_held_out"):
            raise InputError(
                f"A {type(loaded).__name__} keeps no held-out photos apart, so --no-held-out would leave out nothing. "
                "To keep its examples private, leave out --with-examples. To push them all, leave out --no-held-out."
            )
        loaded.forget_held_out()
        flags.append("--no-held-out")
    flags += ["--backbone", backbone] if backbone else []
    flags += ["--encoder", encoder] if encoder else []
    Destination(Path(model), repo, private).push(loaded, flags=flags, license=license, with_examples=with_examples)
