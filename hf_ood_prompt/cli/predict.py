from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from ..errors import InputError, some
from . import options
from .output import Format, stream_rows

FormatOption = Annotated[Format, Option("--format")]


def predict(
    model: options.Model,
    paths: options.Paths,
    form: FormatOption = Format.table,
    score: options.ScoreName = None,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    dtype: options.Dtype = "auto",
) -> None:
    """Label each image, and say whether it is none of the known classes."""
    from ..auto import load_detector

    files = image_files(paths)
    detector = load_detector(model, revision=revision, backbone=backbone, dtype=dtype, inference_only=True)
    columns = ["confidence", "id_score", "is_ood"]
    print_predictions(detector.predict_each(files, score=score), detector.class_names, columns, form)


def image_files(paths: list[Path]) -> Iterator[Path]:
    """Lazily, but an empty folder is refused at once."""
    from ..data.folders import iter_image_paths

    files = iter_image_paths(paths, keep_going=True)
    if (first := next(files, None)) is None:
        raise InputError(f"There are no images in {some([str(path) for path in paths])}.")
    return chain([first], files)


def print_predictions(results: Iterable[tuple[Any, Any]], labels: list[str], columns: list[str], form: Format) -> None:
    """`columns` are the fields to print after the label."""
    widths = {"label": min(40, max(map(len, labels))), **dict.fromkeys(columns, 0)}

    def fields(result: Any) -> Mapping[str, Any]:
        return (
            {name: getattr(result, name) for name in widths} if isinstance(result, tuple) else {"error": result.reason}
        )

    if stream_rows(({"path": str(path), **fields(result)} for path, result in results), widths | {"path": 0}, form):
        raise Exit(1)
