from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .. import defaults
from ..progress import is_main_process, say
from ..training.destination import Destination
from . import options

FROM_RECIPE = "[default: the recipe's]"


def train(
    output: options.Output,
    data: Annotated[str | None, Argument(help=options.DATA, metavar="[DATA]")] = None,
    classes: options.Classes = None,
    backbone: options.NewBackbone = None,
    shots: Annotated[int | None, Option(help="Photos of each class to train on; the rest set the threshold.")] = None,
    seed: int = 0,
    recipe: Annotated[str, Option(help=options.RECIPES)] = "default",
    crops: Annotated[
        int | None, Option(help=f"M, random crops of each shot; 0 learns no prompts. {FROM_RECIPE}")
    ] = None,
    keep: Annotated[int | None, Option(help=f"Q, crops kept as ID samples, and as outliers. {FROM_RECIPE}")] = None,
    ood_prompts: Annotated[int | None, Option(help=f"C, the number of OOD prompts. {FROM_RECIPE}")] = None,
    steps: Annotated[int | None, Option(help=f"Optimiser steps. {FROM_RECIPE}")] = None,
    learning_rate: Annotated[float | None, Option(help=FROM_RECIPE)] = None,
    negatives: options.Negatives = None,
    words: Annotated[int | None, Option(help="Look-alike words to try; 0 for none. [default: 24 a class]")] = None,
    veto: options.Veto = None,
    encoder: Annotated[str | None, Option(help="A second image encoder, such as facebook/dinov2-base.")] = None,
    outliers: options.Outliers = None,
    names: options.Names = None,
    tpr: options.Tpr = defaults.TPR,
    list_shots: Annotated[Path | None, Option(help="Write which photos became shots here.", metavar="CSV")] = None,
    eval_id: options.EvalId = None,
    eval_ood: options.EvalOod = None,
    push_to_hub: options.PushToHub = None,
    private: options.Private = False,
    overwrite: options.Overwrite = False,
    split: options.Split = None,
    root: options.Root = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    skip_unreadable: options.SkipUnreadable = False,
    backbone_revision: options.BackboneRevision = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Train an adapter on a few photos of each class. After an interruption, the same command carries on."""
    settings = dict(locals())
    from ..fewshot.quality import quality_text
    from ..fitting import fit

    # The push comes last, so that the results are seen even if it fails.
    destination = Destination(output, settings.pop("push_to_hub"), settings.pop("private"), overwrite)
    destination.check(settings.pop("data"))
    model = fit(data, **settings)
    if is_main_process():
        from ..detection.summary import summary_text

        head = model.head
        say(quality_text(head))
        destination.announce(model, summary_text(head.results) if head.results else None)
