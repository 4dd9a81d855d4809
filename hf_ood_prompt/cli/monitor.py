"""The commands whose exit status can gate a release, or raise an alarm."""

import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..data.reader import DataReader
from ..errors import InputError, check_writable
from . import options
from .output import show_evaluation

FalseAlarms = Annotated[float, Option(help="How often, at most, chance alone may give the status 1.", metavar="SHARE")]
COMMANDS = ("compare", "drift")
CANNOT_JUDGE = 2


def remove_results(arguments: Sequence[str]) -> None:
    """So that no earlier verdict passes for this run's. It reads the raw arguments, since parsing them may fail.

    A report is for people, and an earlier one stays whole until the new one replaces it.
    """
    if "--help" in arguments:
        return
    words = [part for each in arguments for part in (each.split("=", 1) if each.startswith("--") else [each])]
    results: dict[str, list[Path]] = {"--json": [], "--report": []}
    inputs = []
    for flag, word in pairwise(words):
        if flag in results:
            if os.path.isfile(word):
                results[flag].append(Path(word))
        else:
            inputs += [word, word.partition("=")[2]]
    for file in (*results["--json"], *results["--report"]):
        if any(os.path.exists(each) and file.samefile(each) for each in inputs):
            raise InputError(f"{str(file)!r} is an input, and a result would replace it. Choose another file.")
    for file in results["--json"]:
        if file.is_symlink():
            file.write_bytes(b"")  # The link stays, since the result is written through it.
        else:
            file.unlink(missing_ok=True)


def _show(found: object, json_file: Path | None, report: Path | None) -> None:
    try:
        show_evaluation(found, json_file, report)
    except BaseException as error:
        if json_file:
            remove_results([f"--json={json_file}"])
        if isinstance(error, BrokenPipeError):  # Typer would give it the alarm's status.
            raise Exit(CANNOT_JUDGE) from error
        raise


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
    """Measure two models on the same photos. The status is 1 when NEW is clearly worse, and 2 if it cannot judge."""
    old, new = options.saved_model(old), options.saved_model(new)
    from ..analysis import comparison
    from ..analysis.naming import model_title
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
    found._titles = model_title(before, old), model_title(after, new)
    _show(found, json_file, report)
    raise Exit(int(found.worse))


def drift(
    model: options.ModelOrExport,
    paths: Annotated[list[str], Argument(help="Images, folders to search, or the server's log.", metavar="PATH...")],
    json_file: options.JsonFile = None,
    report: options.Report = None,
    reference: Annotated[
        str | None,
        Option(help="Usual photos, not trained on, or a log. [default: the calibration photos]", metavar="DATA"),
    ] = None,
    false_alarms: FalseAlarms = 0.05,
    threshold: Annotated[float | None, Option(help="The one that `serve --threshold` was given.")] = None,
    root: options.Root = None,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    encoder: options.Encoder = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Check whether photos differ from the calibration photos. The status is 1 if so, and 2 if it cannot judge."""
    from ..analysis import monitoring
    from ..analysis.naming import model_title
    from ..analysis.server_log import logs_among
    from ..auto import load_predictor

    check_writable(json_file, report)
    reader = DataReader(root=root)
    photos = logs_among(paths) or reader.read_images(paths, "test")
    usual = None
    if reference is not None:
        usual = logs_among(reference) or reader.read_images([reference], "test")
    detector = load_predictor(
        model, revision=revision, backbone=backbone, encoder=encoder, dtype=dtype, device=device, inference_only=True
    )
    if threshold is not None:
        detector.set_threshold(threshold)
    found = monitoring.drift(detector, photos, reference=usual, false_alarms=false_alarms)
    found._title = model_title(detector, model)
    _show(found, json_file, report)
    raise Exit(int(found.drifted))
