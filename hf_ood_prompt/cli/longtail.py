from typing import Annotated

from typer import Option, Typer

from .. import defaults
from ..data.reader import DataReader, read_names
from ..errors import check_choice, quoted
from ..progress import say
from ..training.destination import Destination
from . import options

app = Typer(
    help="Classes of very unequal size. Its models work with predict, evaluate and calibrate.", no_args_is_help=True
)
OBJECTIVES = ("cocl", "outlier-exposure", "cross-entropy")


@app.command()
def train(
    data: options.Data,
    output: options.Output,
    outliers: options.Outliers = None,
    backbone: options.NewBackbone = None,
    seed: options.Seed = 0,
    objective: Annotated[
        str, Option(help="The loss: cocl, or one of the baselines outlier-exposure and cross-entropy.")
    ] = "cocl",
    outlier_class: Annotated[bool, Option(help="Learn one more class, for unknown images.")] = True,
    tail_loss: Annotated[bool, Option(help="Keep rare classes apart from the outliers.")] = True,
    head_loss: Annotated[bool, Option(help="Keep frequent classes apart from the outliers.")] = True,
    logit_calibration: Annotated[bool, Option(help="Correct the outputs for the sizes of the classes.")] = True,
    epochs: options.Epochs = defaults.LONGTAIL_EPOCHS,
    names: options.Names = None,
    tpr: options.Tpr = defaults.TPR,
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
    """Train on classes of unequal size. Without --outliers, crops of the backgrounds serve as outliers."""
    check_choice("objective", objective, OBJECTIVES)
    destination = Destination(output, push_to_hub, private, overwrite, verbose)
    destination.check(data)
    reader = DataReader(image_column, label_column, root)
    extra_data, photos = reader.read_for_trainer(data, outliers, eval_id, eval_ood), reader.read_classes(data, split)

    from .. import LongTailConfig, LongTailDetector, LongTailTrainer, LongTailTrainingArguments
    from ..data.unknown import split_unknown

    cocl = objective == "cocl"
    config = LongTailConfig(
        split_unknown(photos)[0].features["label"].names,
        outlier_class=cocl and outlier_class,
        tau=float(cocl and logit_calibration),
        readable_names=read_names(names, photos),
        init_seed=seed,
    )
    args = LongTailTrainingArguments(
        destination.checkpoints,
        alpha=LongTailTrainingArguments.alpha * (cocl and tail_loss),
        beta=LongTailTrainingArguments.beta * (cocl and head_loss),
        outlier_exposure=0.5 * (objective == "outlier-exposure"),
        num_train_epochs=epochs,
        seed=seed,
        tpr=tpr,
        skip_unreadable=skip_unreadable,
    )
    model = LongTailDetector.from_backbone(backbone, config, revision=backbone_revision, dtype=dtype, device=device)
    destination.train(LongTailTrainer(model, args, train_dataset=photos, **extra_data))
    if rare := model.head.thresholds["default"].without:
        say(f"The threshold was set without {quoted(rare)}: a class's only photo cannot be left out.")
