"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def saved_model(name: str) -> str:
    """Refuses an export before any data is read, and before torch is imported, which may not be installed."""
    from ..runtime import refuse_export

    refuse_export(name)
    return name


Model = Annotated[str, Argument(help="A saved model: its folder or Hub id.", metavar="MODEL", callback=saved_model)]
ModelOrExport = Annotated[str, Argument(help="A saved model or an export: its folder or Hub id.", metavar="MODEL")]
DATA = "A folder or zip file with one folder for each class, a CSV of files and labels, or a Hub data set."
Data = Annotated[str, Argument(help=DATA, metavar="DATA")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit of a model on the Hub.")]
Backbone = Annotated[str | None, Option(help="Where the model's backbone is now, if it has moved.")]
Encoder = Annotated[str | None, Option(help="Where the model's second encoder is now, if it has moved.")]
Split = Annotated[str | None, Option(help="The split of DATA. Any DATA can also be written DATA:SPLIT.")]
ImageColumn = Annotated[str | None, Option(help="The column that holds the images, if it cannot be guessed.")]
LabelColumn = Annotated[str | None, Option(help="The column that holds the labels, if it cannot be guessed.")]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Count and skip corrupt images, instead of stopping.")
]
SCORES = (
    "The score that tells known images from unknown ones: default, idlike, msp, mcm, max_logit, zero_shot_max_logit, "
    "energy, logit_gap, knn, prototype, mahalanobis, relative_mahalanobis, neglabel, gl_mcm or odin."
)
ScoreName = Annotated[str | None, Option(help=SCORES)]
Dtype = Annotated[str, Option(help="The number type: float32, bfloat16, float16, or auto for the fastest safe one.")]
Device = Annotated[str | None, Option(help="Where to compute, such as cpu or cuda:1. [default: a GPU if there is one]")]
Root = Annotated[
    Path | None, Option(help="Where the paths in image lists start. [default: each list's folder]", metavar="DIR")
]
RECIPES = "How to train: default, paper (the ID-like paper's settings), or that paper's baselines coop and locoop."
BackgroundTopK = Annotated[
    int | None,
    Option(help="In locoop, a patch is background if the class is not among its K best. [default: a fifth of them]"),
]
LambdaBackground = Annotated[float | None, Option(help="The weight of locoop's background loss. [default: 0.25]")]
Negatives = Annotated[Path | None, Option(help="A text file of words for things to reject, one on each line.")]
Veto = Annotated[
    list[str] | None,
    Option(help="A look-alike word that must not count against images (see `words`). Repeatable.", metavar="WORD"),
]
Classes = Annotated[
    Path | None, Option(help="A text file of classes that have no photos, one name on each line.", metavar="FILE")
]
ThresholdValue = Annotated[
    float | None, Option("--threshold", help="Accept images whose score is at least X.", metavar="X")
]
AllKnown = Annotated[
    bool,
    Option("--all-known", help="Vouch that all calibration photos are of known classes, even if many look unknown."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what DIR holds from an earlier run.")]
Output = Annotated[Path, Option(help="The folder for the model.", metavar="DIR")]
NewBackbone = Annotated[str | None, Option(help="A CLIP or SigLIP model: its Hub id or folder.")]
BackboneRevision = Annotated[str | None, Option(help="A branch, tag or commit of the backbone.")]
Outliers = Annotated[str | None, Option(help="Example photos of things to reject.", metavar="DATA")]
Names = Annotated[
    str | None,
    Option(
        help="Everyday names for classes that have codes: a table of class and name, a list in the order of the "
        "labels, or the word imagenet.",
        metavar="FILE",
    ),
]
EvalId = Annotated[str | None, Option(help="Photos of the known classes to measure on.", metavar="DATA")]
EvalOod = Annotated[list[str] | None, Option(help="Unknown images to measure on. Repeatable.", metavar="NAME=DATA")]
PushToHub = Annotated[str | None, Option(help="Upload the model when it is done.", metavar="REPO")]
Private = Annotated[bool, Option("--private", help="Push only to a private repo.")]
Paths = Annotated[list[str], Argument(help="Images, or folders to search.", metavar="PATH...")]
JsonFile = Annotated[Path | None, Option("--json", help="Also write the figures here.")]
Report = Annotated[Path | None, Option(help="Also write a self-contained HTML page here.")]
Verbose = Annotated[bool, Option("--verbose", help="Also print the losses and the learning rate while training.")]
Seed = Annotated[int, Option(help="The seed of all random choices. The same seed gives the same model.")]
Epochs = Annotated[float, Option(help="How many times to go through the training photos.")]
Host = Annotated[str, Option(help="The address to listen on. 0.0.0.0 opens it to the network.")]
Port = Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")]
Tpr = Annotated[float, Option(help="The share of photos of known classes that the threshold should accept.")]
