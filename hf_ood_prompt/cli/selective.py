from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from ..data.reader import DataReader
from ..errors import check_writable
from ..training.destination import Destination
from . import options
from .output import Format, show_evaluation
from .predict import FormatOption, image_files, print_predictions

app = Typer(
    help="Classes known only from a table of attributes, with no answer where it is unsure.", no_args_is_help=True
)
Attributes = Annotated[
    Path, Option(help="A table with a row for each class, and a column for each attribute.", metavar="CSV")
]
Coverage = Annotated[float | None, Option(help="Aim to answer this share of images.")]
Risk = Annotated[float | None, Option(help="Or aim at this error rate among the answers.")]


@app.command()
def train(
    data: options.Data,
    attributes: Attributes,
    output: options.Output,
    backbone: options.NewBackbone = None,
    coverage: Coverage = None,
    risk: Risk = None,
    mix: Annotated[
        float | None,
        Option(help="The weight of the residual confidence (lambda). [default: chosen on the training classes]"),
    ] = None,
    seed: options.Seed = 0,
    recipe: Annotated[str, Option(help="default, or paper for the attributes without the class names.")] = "default",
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
    """Learn the attributes from photos of the seen classes. By default, it aims to answer 80% of images."""
    from .. import SelectiveZeroShot

    destination = Destination(output, push_to_hub, private, overwrite)
    destination.check(data)
    photos = DataReader(image_column, label_column, root).read_classes(data, split)
    model = SelectiveZeroShot.fit(
        photos,
        attributes,
        backbone,
        coverage=coverage,
        risk=risk,
        mix=mix,
        seed=seed,
        recipe=recipe,
        skip_unreadable=skip_unreadable,
        revision=backbone_revision,
        dtype=dtype,
        device=device,
    )
    destination.save(model, model.validation_text())


@app.command()
def predict(
    model: options.Model,
    paths: options.Paths,
    attributes: Attributes,
    form: FormatOption = Format.table,
    coverage: Coverage = None,
    risk: Risk = None,
    explain: Annotated[int, Option(help="List this many attributes that most support each label.")] = 0,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Label each image with one of the table's unseen classes, or abstain."""
    from ..auto import load_model_of

    files = image_files(paths)
    loaded = load_model_of(
        ("selective",), model, revision=revision, backbone=backbone, dtype=dtype, device=device, inference_only=True
    )
    results = loaded.predict_each(files, attributes, coverage=coverage, risk=risk, explain=explain)
    columns = ["confidence", "abstained", *(["attributes"] if explain else [])]
    print_predictions(results, loaded.candidates(attributes), columns, form)


@app.command()
def evaluate(
    model: options.Model,
    data: options.Data,
    attributes: Attributes,
    json_file: options.JsonFile = None,
    report: options.Report = None,
    coverage: Coverage = None,
    risk: Risk = None,
    split: options.Split = None,
    root: options.Root = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    skip_unreadable: options.SkipUnreadable = False,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Measure on photos of unseen classes, beside the backbone's zero-shot from their names."""
    from ..auto import load_model_of

    check_writable(json_file, report)
    photos = DataReader(image_column, label_column, root).read_classes(data, split, "test")
    loaded = load_model_of(("selective",), model, revision=revision, backbone=backbone, dtype=dtype, device=device)
    evaluation = loaded.evaluate(photos, attributes, coverage=coverage, risk=risk, skip_unreadable=skip_unreadable)
    show_evaluation(evaluation, json_file, report)
