import csv
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from .. import defaults
from ..data.reader import without_split
from ..errors import InputError, check_writable
from ..training.destination import Destination
from . import options
from .output import Format, show_evaluation, stream_rows
from .predict import FormatOption, image_files

app = Typer(help="Segmentation that learns new classes from a few masks.", no_args_is_help=True)
MaskedData = Annotated[str, Argument(help="A folder of photos and masks, or a Hub data set.", metavar="DATA")]
EvalData = Annotated[str | None, Option("--eval", help="Photos with masks to measure on.", metavar="DATA")]
MaskColumn = Annotated[str | None, Option(help="The column of masks, if it cannot be guessed.")]
Transductive = Annotated[bool, Option("--transductive", help="Tune the prompts on each photo. Far slower.")]
CLASSES = "A text file with one class on each line: its name (the first has the value 0), value,name or name:r,g,b."
KEEP_SUPPORT = (
    "Where to keep the features of the new photos: local (with the examples, which a push leaves out), everywhere or "
    "nowhere. --transductive needs them, but the photos can be recovered from them."
)


def _read(data: str, split: str | None, default_split: str, image_column: str | None, mask_column: str | None) -> Any:
    from ..segmentation.loading import load_masked_images

    data, split = without_split(data, split)
    columns = {"image_column": image_column, "mask_column": mask_column}
    return load_masked_images(data, split=split, default_split=default_split, **columns)


def _names(listed: str) -> list[str]:
    rows = csv.reader(listed.splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def _load(model: str, **settings: Any) -> Any:
    from ..auto import load_model_of

    return load_model_of(("segment",), model, **settings)


@app.command()
def train(
    data: MaskedData,
    classes: Annotated[Path, Option(help=CLASSES, metavar="FILE")],
    output: options.Output,
    novel: Annotated[str, Option(help="Classes to leave out now and add later with `adapt`, as A,B.")] = "",
    backbone: Annotated[
        str | None, Option(help="A DINOv2, ResNet, CLIP or SigLIP model: its Hub id or folder.")
    ] = None,
    background: Annotated[str | None, Option(help="The class that stands for all else.", metavar="NAME")] = None,
    epochs: options.Epochs = defaults.SEGMENTER_EPOCHS,
    pixels: Annotated[int, Option(help="Photos are resized to about this many pixels.")] = defaults.SEGMENTER_PIXELS,
    mirror: Annotated[bool, Option(help="Also train on mirrored photos. Not for left and right classes.")] = True,
    seed: options.Seed = 0,
    eval_data: EvalData = None,
    push_to_hub: options.PushToHub = None,
    private: options.Private = False,
    overwrite: options.Overwrite = False,
    split: options.Split = None,
    image_column: options.ImageColumn = None,
    mask_column: MaskColumn = None,
    skip_unreadable: options.SkipUnreadable = False,
    backbone_revision: options.BackboneRevision = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
    verbose: options.Verbose = False,
) -> None:
    """Train on the base classes. Pixels of the novel ones count as background."""
    destination = Destination(output, push_to_hub, private, overwrite, verbose)
    destination.check(data)
    photos = _read(data, split, "train", image_column, mask_column)
    held_out = _read(eval_data, None, "test", image_column, mask_column) if eval_data else None

    from .. import FewShotSegmenter, SegmenterConfig, SegmenterTrainer, SegmenterTrainingArguments

    config = SegmenterConfig(classes, _names(novel), background, pixels, init_seed=seed)  # type: ignore[arg-type]
    args = SegmenterTrainingArguments(
        destination.checkpoints,
        num_train_epochs=epochs,
        mirror=mirror,
        seed=seed,
        skip_unreadable=skip_unreadable,
    )
    model = FewShotSegmenter.from_backbone(backbone, config, revision=backbone_revision, dtype=dtype, device=device)
    destination.train(SegmenterTrainer(model, args, train_dataset=photos, eval_dataset=held_out))


@app.command()
def adapt(
    model: options.Model,
    data: MaskedData,
    output: options.Output,
    classes: Annotated[Path | None, Option(help=f"{CLASSES} By default, the model's.", metavar="FILE")] = None,
    novel: Annotated[str | None, Option(help="The classes to add, as A,B. By default, those left in training.")] = None,
    shots: Annotated[int, Option(help="Photos for each novel class.")] = defaults.SEGMENTER_SHOTS,
    seed: options.Seed = 0,
    recipe: Annotated[str, Option(help="default, or paper for the published adaptation.")] = "default",
    novel_to_base: Annotated[bool, Option(help="Let novel prompts attend to the base ones.")] = True,
    keep_support: Annotated[str, Option(help=KEEP_SUPPORT)] = "local",
    eval_data: EvalData = None,
    push_to_hub: options.PushToHub = None,
    private: options.Private = False,
    overwrite: options.Overwrite = False,
    split: options.Split = None,
    image_column: options.ImageColumn = None,
    mask_column: MaskColumn = None,
    skip_unreadable: options.SkipUnreadable = False,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Add novel classes to a base model, from a few photos in which they are well visible."""
    if output.resolve() == Path(model).resolve():
        raise InputError("--output is the base model, which adapting again needs. Choose another folder.")
    destination = Destination(output, push_to_hub, private, overwrite)
    destination.check(data)
    photos = _read(data, split, "train", image_column, mask_column)
    held_out = _read(eval_data, None, "test", image_column, mask_column) if eval_data else None
    adapted = _load(model, revision=revision, backbone=backbone, dtype=dtype, device=device).adapt(
        photos,
        None if novel is None else _names(novel),
        class_names=classes,
        shots=shots,
        seed=seed,
        recipe=recipe,
        novel_to_base=novel_to_base,
        keep_support=keep_support,
        eval_dataset=held_out,
        skip_unreadable=skip_unreadable,
    )
    destination.save(adapted, adapted._results_text())


@app.command()
def predict(
    model: options.Model,
    paths: options.Paths,
    output: Annotated[Path, Option(help="The folder for the masks.", metavar="DIR")],
    transductive: Transductive = False,
    form: FormatOption = Format.table,
    overwrite: Annotated[bool, Option("--overwrite", help="Also replace files that are no predictions.")] = False,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Write each photo's mask to DIR/<stem>.png: a palette PNG of the photo's size, whose indices are class ids."""
    from ..segmentation.mask_files import plan_mask_files, save_mask

    plan = plan_mask_files(image_files(paths, "Naming the masks"), output, overwrite)
    check_writable(next(iter(plan.values())))
    segmenter = _load(
        model, revision=revision, backbone=backbone, dtype=dtype, device=device, with_examples=transductive
    )

    def saved(photo: Path, result: Any) -> dict[str, str]:
        if isinstance(result, InputError):
            return {"path": str(photo), "error": result.reason}  # type: ignore[attr-defined]
        save_mask(result, plan[photo])
        return {"path": str(photo), "mask": str(plan[photo])}

    results = segmenter.predict_each(list(plan), transductive=transductive)
    if stream_rows((saved(*result) for result in results), {"mask": 0, "path": 0}, form):
        raise Exit(1)


@app.command()
def evaluate(
    model: options.Model,
    data: MaskedData,
    json_file: options.JsonFile = None,
    report: options.Report = None,
    transductive: Transductive = False,
    split: options.Split = None,
    image_column: options.ImageColumn = None,
    mask_column: MaskColumn = None,
    skip_unreadable: options.SkipUnreadable = False,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Measure the IoU of base and novel classes."""
    check_writable(json_file, report)
    photos = _read(data, split, "test", image_column, mask_column)
    segmenter = _load(model, revision=revision, backbone=backbone, dtype=dtype, device=device)
    evaluation = segmenter.evaluate(photos, transductive=transductive, skip_unreadable=skip_unreadable)
    show_evaluation(evaluation, json_file, report)
