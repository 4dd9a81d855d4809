"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[str, Argument(help="A saved model: its folder or Hub id.", metavar="MODEL")]
DATA = "A folder of class folders, a CSV of file and label, or a Hub data set."
Data = Annotated[str, Argument(help=DATA, metavar="DATA")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit of a model on the Hub.")]
Backbone = Annotated[str | None, Option(help="The model's backbone, where it has moved.")]
Split = Annotated[str | None, Option(help="The split of DATA. Any DATA can also be written DATA:SPLIT.")]
ImageColumn = Annotated[str | None, Option(help="The column of images, where it cannot be guessed.")]
LabelColumn = Annotated[str | None, Option(help="The column of labels, where it cannot be guessed.")]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Count and skip corrupt images, instead of stopping.")
]
SCORES = (
    "default, idlike, msp, mcm, max_logit, zero_shot_max_logit, energy, logit_gap, knn, prototype, mahalanobis, "
    "relative_mahalanobis, neglabel, gl_mcm or odin."
)
ScoreName = Annotated[str | None, Option(help=SCORES)]
Dtype = Annotated[str, Option(help="auto (the fastest safe one), float32, bfloat16 or float16.")]
Device = Annotated[str | None, Option(help="Such as cpu, cuda or cuda:1. [default: any accelerator]")]
Root = Annotated[
    Path | None, Option(help="Where the paths in image lists start. [default: each list's folder]", metavar="DIR")
]
RECIPES = "default; paper for the authors' settings; or their baselines coop and locoop."
Negatives = Annotated[Path | None, Option(help="A file of words for things to reject, one a line.")]
Veto = Annotated[list[str] | None, Option(help="A look-alike word to strike out. Repeatable.", metavar="WORD")]
Classes = Annotated[Path | None, Option(help="Classes by name alone, one a line.", metavar="FILE")]
ThresholdValue = Annotated[float | None, Option("--threshold", help="Accept from this score on.", metavar="X")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what DIR holds from an earlier run.")]
Output = Annotated[Path, Option(help="The folder for the model.", metavar="DIR")]
NewBackbone = Annotated[str | None, Option(help="A CLIP or SigLIP model: its Hub id or folder.")]
BackboneRevision = Annotated[str | None, Option(help="A branch, tag or commit of the backbone.")]
Outliers = Annotated[str | None, Option(help="Example photos of things to reject.", metavar="DATA")]
Names = Annotated[
    str | None,
    Option(help="Readable names: a table of class and name, a list in the labels' order, or imagenet.", metavar="FILE"),
]
EvalId = Annotated[str | None, Option(help="Photos of the known classes to measure on.", metavar="DATA")]
EvalOod = Annotated[list[str] | None, Option(help="An OOD set to measure on.", metavar="NAME=DATA")]
PushToHub = Annotated[str | None, Option(help="Upload the model when it is done.", metavar="REPO")]
Private = Annotated[bool, Option("--private", help="Push only to a private repo.")]
Paths = Annotated[list[str], Argument(help="Images, or folders to search.", metavar="PATH...")]
JsonFile = Annotated[Path | None, Option("--json", help="Also write the figures here.")]
Report = Annotated[Path | None, Option(help="Also write a self-contained HTML page here.")]
Host = Annotated[str, Option(help="The address to listen on. 0.0.0.0 opens it to the network.")]
Port = Annotated[int, Option(min=0, max=65535)]
Tpr = Annotated[float, Option(help="The share of known photos that the threshold accepts.")]
