"""Arguments and options that several commands share."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..errors import InputError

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
    Path | None, Option(help="Readable names: a table of class and name, or a list in the labels' order.")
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


def without_split(data: str, split: str | None) -> tuple[str, str | None]:
    """DATA:SPLIT as its two parts."""
    name, _, suffix = data.rpartition(":")
    if not (name and suffix.replace("-", "_").isidentifier()) or os.path.exists(data):
        return data, split
    if split not in (None, suffix):
        raise InputError(f"--split {split} contradicts {data!r}. Name the split once.")
    return name, suffix


@dataclass
class DataReader:
    image_column: str | None = None
    label_column: str | None = None

    def read(self, data: str, split: str | None = None, default_split: str = "test", labelled: bool = True) -> Any:
        from ..data.loading import load_images

        data, split = without_split(data, split)
        columns = vars(self) if labelled else {"image_column": self.image_column}
        return load_images(data, split=split, default_split=default_split, labelled=labelled, **columns)

    def read_images(self, specs: list[str], default_split: str = "train") -> list[Any]:
        """Of each DATA, which may also be a single image."""
        from ..images.decoding import has_image_header
        from ..images.sources import image_sources

        sets = ([data] if has_image_header(data) else self.read(data, None, default_split, False) for data in specs)
        return [source for images in sets for source in image_sources(images)]

    def read_classes(self, data: str, split: str | None, default_split: str = "train") -> Any:
        photos = self.read(data, split, default_split)
        if "label" not in photos.features:
            raise InputError(f"{data!r} has no classes. Put the photos in one folder a class, or give a CSV of labels.")
        return photos

    def check_local(self, *specs: str | None) -> None:
        """Whatever is on this disk, before anything is downloaded."""
        from ..data.loading import existing, is_hub_id
        from ..images.files import iter_image_paths, no_images

        for data, _ in (without_split(spec, None) for spec in specs if spec):
            if not is_hub_id(data) and (path := existing(data)).is_dir() and not next(iter_image_paths([path]), None):
                raise no_images(path)

    def read_for_trainer(
        self, data: str | None, outliers: str | None, eval_id: str | None, eval_ood: list[str] | None
    ) -> dict[str, Any]:
        if eval_ood and not eval_id:
            raise InputError("--eval-ood is measured against photos of the known classes. Give --eval-id as well.")
        self.check_local(data, outliers, eval_id)
        return {
            # A mistyped folder looks like a Hub id, so the set that is often the large download comes last.
            "eval_ood_datasets": self.read_named(eval_ood),
            "outlier_dataset": self.read(outliers, default_split="train", labelled=False) if outliers else None,
            "eval_dataset": self.read(eval_id) if eval_id else None,
        }

    def read_named(self, specs: list[str] | None) -> dict[str, Any]:
        """OOD sets, from NAME=DATA or DATA."""
        sets = {}
        for spec in specs or []:
            name, _, data = spec.partition("=")
            if not data or os.path.exists(spec):
                name, data = Path(spec).resolve().name, spec
            if not name or name in sets:
                raise InputError(f"Each OOD set needs a name of its own, and {spec!r} has none. Write NAME=DATA.")
            sets[name] = os.path.expanduser(data)
        self.check_local(*sets.values())
        return {name: self.read(data, labelled=False) for name, data in sets.items()}


def readable_names(file: Path | None, photos: Any) -> dict[str, str]:
    from ..data.lists import read_name_map

    order = () if photos is None else getattr(photos, "source_label_order", photos.features["label"].names)
    return read_name_map(file, order) if file else {}


def check_writable(*files: Path | None) -> None:
    """Before long work, make sure that its results have somewhere to go."""
    given = [file.absolute() for file in files if file]
    if len(set(given)) < len(given):
        raise InputError(f"Two results would both be written to {str(given[0])!r}. Give each a file of its own.")
    for file in given:
        nearest = next(path for path in (file, *file.parents) if path.exists())
        if nearest.is_dir() == (nearest == file) or not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write the file {str(file)!r}. Choose another path.")
