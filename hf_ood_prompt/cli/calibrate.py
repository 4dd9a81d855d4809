"""The commands that change a saved model without training it again."""

import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from .. import defaults
from ..data.reader import DataReader
from ..errors import InputError
from ..progress import say
from ..text import percent, printable
from . import options

Output = Annotated[
    Path | None, Option(help="Save here instead of in place. A model on the Hub needs this.", metavar="DIR")
]


def calibrate(
    model: options.Model,
    data: options.Data,
    tpr: Annotated[float | None, Option(help=f"The share of known photos to accept. [default: {defaults.TPR}]")] = None,
    unknown: Annotated[
        str | None, Option(help="Photos of things to reject, for --fpr or --precision.", metavar="DATA")
    ] = None,
    fpr: Annotated[
        float | None, Option(help=f"Accept at most this share of the --unknown photos. [default: {defaults.FPR}]")
    ] = None,
    precision: Annotated[
        float | None, Option(help="Certify that accepted answers are right this often. DATA then needs labels.")
    ] = None,
    unknown_share: Annotated[
        float | None, Option(help="The share of unknown photos to expect, for --precision. [default: as in the data]")
    ] = None,
    threshold: options.ThresholdValue = None,
    all_known: options.AllKnown = False,
    score: Annotated[
        str | None,
        Option(help="The score to report on. The slow ones, odin and gl_mcm, get a threshold only if you name them."),
    ] = None,
    output: Output = None,
    overwrite: options.Overwrite = False,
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
    """Set the threshold again, on new photos of the known classes. Or certify a precision on labelled ones."""
    from ..analysis.answers import is_sheet
    from ..analysis.calibration import known_photos
    from ..analysis.tradeoff import cost_of_lowering
    from ..auto import load_detector
    from ..detection.thresholds import check_tpr

    if tpr is not None:
        check_tpr(tpr)
    if threshold is not None and any(each is not None for each in (tpr, unknown, fpr, precision, unknown_share)):
        raise InputError(
            "--threshold gives the value itself, which contradicts --tpr, --unknown, --fpr and --precision."
        )
    if all_known and (threshold is not None or precision is not None):
        raise InputError("--all-known has no use beside --threshold or --precision. Leave it out.")
    folder = _destination(model, output, overwrite)
    reader, certifies = DataReader(image_column, label_column, root), precision is not None
    if is_sheet(data) and not certifies:
        raise InputError(f"{data!r} is a sheet of answers. Give --precision with it, or give it to `update --answers`.")
    if is_sheet(data) and (split or label_column):
        raise InputError(f"{data!r} is a sheet of answers, so --split and --label-column do not apply. Leave them out.")
    photos: Any = data if is_sheet(data) else (reader.read if certifies else reader.read_with_any_labels)(data, split)
    others = reader.read(unknown, labelled=False) if unknown else None
    detector = load_detector(
        model,
        revision=revision,
        backbone=backbone,
        encoder=encoder,
        dtype=dtype,
        device=device,
        inference_only=True,
    )
    name = detector.head.score_name(score)
    old = detector.head.threshold_value(name)
    photos = photos if certifies else known_photos(photos, detector.class_names)
    # Now, since calibrating replaces the held-out photos with ones whose classes are only guessed.
    look_alikes = None if certifies or others else detector._look_alike_scores(name)
    if threshold is None:
        target = {"tpr": tpr, "fpr": fpr, "precision": precision, "unknown_share": unknown_share}
        detector.calibrate(
            photos, score=score, skip_unreadable=skip_unreadable, unknown=others, all_known=all_known, **target
        )
    else:
        detector.set_threshold(threshold, score=score)
    new = detector.head.thresholds[name]
    if certifies:
        detector.save_pretrained(folder)
        print(new.certificate.promise())
        if name != detector.head.score_name(None):
            print(f"This holds only for the score {name!r}. Give --score to `predict` or `export` to use it.")
        return say(f"Saved the model in {folder}")
    lines = [f"Threshold {'none' if old is None else format(old, '.6g')} -> {new.value:.6g}. {new.promise()}"]
    with warnings.catch_warnings(action="ignore"):  # Calibrating has given them.
        scored = detector.evaluate(
            photos.images, others and {"unknown": others}, score=name, skip_unreadable=skip_unreadable
        )
    for kind, photos in {"given as known" if new.doubted else "known": scored.known, **scored.unknown}.items():
        scores = photos.scores[name]
        shares = ("-" if cut is None else f"{percent((scores >= cut).mean())}%" for cut in (old, new.value))
        lines.append(f"Accepted of these {len(scores)} photos ({kind}): {' -> '.join(shares)}")
    if old is not None and new.value < old:
        measured = scored.unknown["unknown"].scores[name] if others else None
        lines.append(cost_of_lowering(old, new.value, measured, look_alikes))
    detector.save_pretrained(folder)
    print(*map(printable, lines), sep="\n")
    say(f"Saved the model in {folder}")


def tune_odin(
    model: options.Model,
    id_data: Annotated[str, Option("--id", help="Validation photos of the known classes.", metavar="DATA")],
    ood: Annotated[str, Option(help="Validation images to reject.", metavar="DATA")],
    output: Output = None,
    overwrite: options.Overwrite = False,
    root: options.Root = None,
    image_column: options.ImageColumn = None,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    encoder: options.Encoder = None,
    device: options.Device = None,
) -> None:
    """Search ODIN's temperature and step on validation images, which must be kept out of any test."""
    from ..auto import load_detector

    folder = _destination(model, output, overwrite)
    reader = DataReader(image_column, root=root)
    known, unknown = (reader.read(data, default_split="validation", labelled=False) for data in (id_data, ood))
    detector = load_detector(
        model, revision=revision, backbone=backbone, encoder=encoder, device=device, inference_only=True
    )
    settings = detector.tune_odin(known, unknown)
    detector.save_pretrained(folder)
    print(f"Temperature {settings.temperature:g}, epsilon {settings.epsilon:g}")
    say(f"Saved the model in {folder}. Give ODIN its threshold with `calibrate --score odin`, on other photos.")


def _destination(model: str, output: Path | None, overwrite: bool) -> Path:
    from ..hub.storage import check_output_folder

    if output is None and not Path(model).is_dir():
        raise InputError(f"There is no folder {model!r} to change in place. For a model on the Hub, give --output DIR.")
    folder = output or Path(model)
    check_output_folder(folder, overwrite or folder.resolve() == Path(model).resolve())
    return folder
