from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ..errors import InputError, check_writable, quoted, warn
from . import options
from .output import Format, stream_rows

FormatOption = Annotated[Format, Option("--format", help="How to print the results.")]
Action = Callable[[Any], str | None]
EXPLAINED = ["margin", "terms", "nearest", "against"]


def predict(
    model: options.ModelOrExport,
    paths: Annotated[list[str], Argument(help="Images, folders to search, or image lists.", metavar="PATH...")],
    form: FormatOption = Format.table,
    score: options.ScoreName = None,
    top_k: Annotated[int | None, Option(min=1, help="Also give the N most likely classes.", metavar="N")] = None,
    explain: Annotated[bool, Option("--explain", help="Also give the reasons for each decision.")] = False,
    threshold: options.ThresholdValue = None,
    copy_to: Annotated[
        Path | None, Option(help="Copy each photo to DIR/<class>, DIR/_unknown or DIR/_ask.", metavar="DIR")
    ] = None,
    heatmaps: Annotated[
        Path | None, Option(help="Draw where the model looked in each photo, into DIR.", metavar="DIR")
    ] = None,
    root: options.Root = None,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    encoder: options.Encoder = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Label each image, and say whether it is none of the known classes."""
    from ..auto import load_predictor

    paths = with_listed_files(paths, root)
    files = image_files(paths, "--copy-to" if copy_to else "--heatmaps" if heatmaps else None)
    for folder in filter(None, (copy_to, heatmaps)):
        files = _outside(folder, paths, files)
    detector = load_predictor(
        model,
        revision=revision,
        backbone=backbone,
        encoder=encoder,
        dtype=dtype,
        device=device,
        inference_only=True,
        light=score is None,
        # With another threshold, they keep a retired class's photos rejected.
        with_examples=explain or score is not None or threshold is not None,
    )
    if threshold is not None:
        detector.set_threshold(threshold, score=score)
    if top_k or explain or heatmaps:
        results = detector.explain_each(files, top_k=top_k or 1, score=score)
    else:
        results = detector.predict_each(files, score=score)
    if heatmaps:
        results = _drawn(results, heatmaps)
    action = partial(detector.action, score=score)
    if copy_to:
        results = _copied(results, copy_to, detector.class_names, action)
    # Programs read a table's columns by place, so it gains one only where that says something new.
    has_action = form is Format.jsonl or detector._rule(score).certificate is not None
    columns = [
        "confidence",
        "id_score",
        "is_ood",
        *["top"] * bool(top_k),
        *EXPLAINED * explain,
        *["attention", "class_fit", "familiarity"] * (explain and form is Format.jsonl),
        *["action"] * has_action,
    ]
    print_predictions(results, detector.class_names, columns, form, action)


def with_listed_files(paths: list[str], root: Path | None) -> list[str]:
    """Each image list or table gives way to the files that it names. Its labels are not read."""
    from ..data.tables import names_a_table

    lists = {path for path in paths if names_a_table(path) and Path(path).is_file()}
    if not lists:
        if root is not None:
            raise InputError("--root says where the paths in an image list start, and no list was given.")
        return paths
    from ..data.label_table import read_label_table

    # The shell's `photos/*` also brings that folder's notes, and its own table of the same photos.
    images = {Path(path).absolute() for path in paths if path not in lists}
    files = []
    for path in paths:
        if path not in lists:
            files.append(path)
            continue
        try:
            listed, _ = read_label_table(Path(path), labelled=False, root=root)
        except InputError as error:
            if not images:
                raise
            warn(f"Could not read {path!r} as an image list: {error}")
            files.append(path)  # It is then reported like any other unreadable file.
        else:
            files += [str(file) for file in listed if file.absolute() not in images]
    return files


def image_files(paths: list[str], needs_files: str | None = None) -> Iterator[Any]:
    """Lazily, but an empty folder is refused at once. So is a URL, where something `needs_files`."""
    from ..images.decoding import source_path
    from ..images.files import iter_image_paths
    from ..images.urls import Url, is_url

    def is_file(path: str) -> bool:
        return not is_url(path) and source_path(path) is not None

    if needs_files and (others := [path for path in paths if not is_file(path)]):
        raise InputError(f"{needs_files} needs files, and {others[0]!r} is none. Download it first.")
    files = chain.from_iterable(
        iter_image_paths(run, keep_going=True) if local else (Url(each) if is_url(each) else each for each in run)
        for local, run in groupby(paths, is_file)
    )
    if (first := next(files, None)) is None:
        raise InputError(f"There are no images in {quoted(paths)}.")
    return chain([first], files)


def _outside(folder: Path, paths: list[str], files: Iterator[Path]) -> Iterator[Path]:
    """Where the copies go into a folder that is being read, they are not read again."""
    check_writable(folder / "_unknown" / "photo")
    inside = folder.resolve()
    if any(Path(path).resolve().is_relative_to(inside) for path in paths):
        raise InputError(f"The photos lie inside {str(folder)!r}. Give another folder for the results.")
    return (file for file in files if not file.parent.resolve().is_relative_to(inside))


def _copied(
    results: Iterable[tuple[Path, Any]], folder: Path, class_names: list[str], action: Action
) -> Iterator[tuple[Path, Any]]:
    from .sorting import ASK_FOLDER, UNKNOWN_FOLDER, copy_into, folder_names

    folders = folder_names(class_names)
    for file, result in results:
        if not isinstance(result, Exception):
            copy_into(
                file,
                folder / {"reject": UNKNOWN_FOLDER, "ask": ASK_FOLDER}.get(str(action(result)), folders[result.label]),
            )
        yield file, result


def _drawn(results: Iterable[tuple[Path, Any]], folder: Path) -> Iterator[tuple[Path, Any]]:
    from tempfile import TemporaryDirectory

    from .sorting import copy_into

    for file, result in results:
        if not isinstance(result, Exception):
            if result.attention is None:
                raise InputError("--heatmaps needs the default score of a model that looks at regions of the photo.")
            with TemporaryDirectory() as scratch:
                result.attention.draw(file).save(picture := Path(scratch, f"{file.stem}.png"))
                copy_into(picture, folder)  # which overwrites nothing
        yield file, result


def print_predictions(
    results: Iterable[tuple[Any, Any]],
    labels: list[str],
    columns: list[str],
    form: Format,
    action: Action = lambda _: None,
) -> None:
    """`columns` are the fields to print after the label."""
    from ..images.decoding import source_name

    marks_unknown = form is Format.table and "is_ood" in columns
    in_words = form is Format.table and "terms" in columns
    columns = [column for column in columns if not (in_words and column in EXPLAINED)]
    widths = {"label": min(40, max(map(len, labels))) + marks_unknown * len("unknown ()"), **dict.fromkeys(columns, 0)}

    def fields(result: Any) -> Mapping[str, Any]:
        if isinstance(result, Exception):
            return {"error": getattr(result, "reason", str(result))}
        values = result.to_dict() if hasattr(result, "to_dict") else result._asdict()
        row = {name: action(result) if name == "action" else values[name] for name in widths}
        if marks_unknown and row["is_ood"]:
            row["label"] = f"unknown ({row['label']})"
        return row | ({"reasons": result.reasons()} if in_words else {})

    rows = ({"path": source_name(source), **fields(result)} for source, result in results)
    if stream_rows(rows, widths | {"path": 0}, form):
        raise Exit(1)
