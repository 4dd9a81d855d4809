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
    shots: Annotated[
        int | None,
        Option(help="Learn only this many photos of each class. By default, all but a few that set the threshold."),
    ] = None,
    seed: options.Seed = 0,
    recipe: Annotated[str, Option(help=options.RECIPES)] = "default",
    crops: Annotated[
        int | None, Option(help=f"Random crops of each photo (M). 0 is fastest, and learns no prompts. {FROM_RECIPE}")
    ] = None,
    keep: Annotated[
        int | None, Option(help=f"How many crops of a photo show its class, and how many do not (Q). {FROM_RECIPE}")
    ] = None,
    ood_prompts: Annotated[
        int | None, Option(help=f"How many prompts to learn for unknown things (C). {FROM_RECIPE}")
    ] = None,
    steps: Annotated[int | None, Option(help=f"How many training steps to take. {FROM_RECIPE}")] = None,
    learning_rate: Annotated[float | None, Option(help=f"The learning rate of the prompts. {FROM_RECIPE}")] = None,
    background_top_k: options.BackgroundTopK = None,
    lambda_background: options.LambdaBackground = None,
    negatives: options.Negatives = None,
    words: Annotated[
        int | None,
        Option(help="How many words for look-alikes to try from the built-in dictionary. [default: 16 per class]"),
    ] = None,
    veto: options.Veto = None,
    encoder: Annotated[str | None, Option(help="A second image encoder, such as facebook/dinov2-base.")] = None,
    outliers: options.Outliers = None,
    names: options.Names = None,
    tpr: options.Tpr = defaults.TPR,
    list_shots: Annotated[
        Path | None, Option(help="Write down which photos were learned, and which were held out.", metavar="CSV")
    ] = None,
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
    verbose: options.Verbose = False,
) -> None:
    """Train a model on a few photos of each class. If it is interrupted, run the same command to carry on."""
    settings = dict(locals())
    from ..fewshot.quality import quality_text
    from ..fitting import fit

    # The push comes last, so that the results are seen even if it fails.
    destination = Destination(output, settings.pop("push_to_hub"), settings.pop("private"), overwrite)
    destination.check(settings.pop("data"))
    model = fit(data, **settings)
    if is_main_process():
        from ..analysis.summary import summary_text

        head = model.head
        say(quality_text(head))
        destination.announce(model, summary_text(head.results) if head.results else None)
