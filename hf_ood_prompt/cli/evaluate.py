from typing import Annotated

from typer import Option

from ..data.reader import DataReader
from ..errors import check_writable
from . import options
from .output import show_evaluation


def evaluate(
    model: options.Model,
    id_data: Annotated[str, Option("--id", help="Photos of the known classes.", metavar="DATA")],
    ood: Annotated[list[str] | None, Option(help="A set of images to reject. Repeatable.", metavar="NAME=DATA")] = None,
    shifted: Annotated[
        list[str] | None,
        Option(help="Known photos from other conditions, such as another camera. Repeatable.", metavar="NAME=DATA"),
    ] = None,
    json_file: options.JsonFile = None,
    report: options.Report = None,
    train: Annotated[
        str | None,
        Option(help="Where the training photos are now, if they have moved. The report shows crops of them."),
    ] = None,
    score: Annotated[list[str] | None, Option(help=f"{options.SCORES} Repeatable. The first one decides.")] = None,
    split: options.Split = None,
    root: options.Root = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    skip_unreadable: options.SkipUnreadable = False,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    encoder: options.Encoder = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Measure how often the label is right, and how well unknown images are rejected."""
    from ..analysis.naming import model_title
    from ..auto import load_detector

    check_writable(json_file, report)
    reader = DataReader(image_column, label_column, root)
    reader.check_local(id_data, train)
    unknown, known = reader.read_named(ood), reader.read(id_data, split)
    moved = reader.read_named(shifted, known=True)
    train_images = reader.read(train, default_split="train", labelled=False) if train else None
    detector = load_detector(
        model, revision=revision, backbone=backbone, encoder=encoder, dtype=dtype, device=device, inference_only=True
    )
    evaluation = detector.evaluate(known, unknown, shifted=moved, score=score, skip_unreadable=skip_unreadable)
    evaluation.model_name = model_title(detector, model)
    show_evaluation(evaluation, json_file, report, train_images=train_images)
