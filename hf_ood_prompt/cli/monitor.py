"""The commands whose exit status can gate a release, or raise an alarm."""

from typing import Annotated

from typer import Argument, Exit, Option

from ..data.reader import DataReader
from ..errors import check_writable
from . import options
from .output import show_evaluation

FalseAlarms = Annotated[float, Option(help="How often, at most, chance alone may give the status 1.", metavar="SHARE")]


def compare(
    old: Annotated[str, Argument(help="The model in use: its folder or Hub id.", metavar="OLD")],
    new: Annotated[str, Argument(help="The model that may replace it.", metavar="NEW")],
    id_data: Annotated[str, Option("--id", help="Photos of the known classes.", metavar="DATA")],
    ood: Annotated[list[str] | None, Option(help="A set of images to reject. Repeatable.", metavar="NAME=DATA")] = None,
    json_file: options.JsonFile = None,
    report: options.Report = None,
    false_alarms: FalseAlarms = 0.05,
    split: options.Split = None,
    root: options.Root = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    skip_unreadable: options.SkipUnreadable = False,
    old_revision: options.Revision = None,
    new_revision: options.Revision = None,
    backbone: Annotated[str | None, Option(help="The backbone of both models, if it has moved.")] = None,
    encoder: Annotated[str | None, Option(help="The second encoder of both models, if it has moved.")] = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Measure two models on the same photos. The status is 1 when NEW is clearly worse."""
    old, new = options.saved_model(old), options.saved_model(new)
    from ..analysis import comparison
    from ..auto import load_detector

    check_writable(json_file, report)
    reader = DataReader(image_column, label_column, root)
    reader.check_local(id_data)
    unknown, known = reader.read_named(ood), reader.read(id_data, split)
    before, after = (
        load_detector(
            model,
            revision=revision,
            backbone=backbone,
            encoder=encoder,
            dtype=dtype,
            device=device,
            inference_only=True,
        )
        for model, revision in ((old, old_revision), (new, new_revision))
    )
    found = comparison.compare(
        before, after, known, unknown, false_alarms=false_alarms, skip_unreadable=skip_unreadable
    )
    show_evaluation(found, json_file, report)
    raise Exit(int(found.worse))


def drift(
    model: options.Model,
    paths: options.Paths,
    json_file: options.JsonFile = None,
    report: options.Report = None,
    reference: Annotated[
        str | None, Option(help="Usual photos, not trained on. [default: the calibration photos]", metavar="DATA")
    ] = None,
    false_alarms: FalseAlarms = 0.05,
    root: options.Root = None,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    encoder: options.Encoder = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Check, without labels, whether photos differ from the calibration photos. The status is 1 when they do."""
    from ..analysis import monitoring
    from ..auto import load_detector

    check_writable(json_file, report)
    reader = DataReader(root=root)
    photos, usual = reader.read_images(paths, "test"), reader.read_images([reference], "test") if reference else None
    detector = load_detector(
        model, revision=revision, backbone=backbone, encoder=encoder, dtype=dtype, device=device, inference_only=True
    )
    found = monitoring.drift(detector, photos, reference=usual, false_alarms=false_alarms)
    show_evaluation(found, json_file, report)
    raise Exit(int(found.drifted))
