from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ..errors import InputError, some
from . import options
from .output import Format, stream_rows


def predict(
    model: options.Model,
    paths: Annotated[list[Path], Argument(help="Images, or folders to search.", metavar="PATH...")],
    form: Annotated[Format, Option("--format")] = Format.table,
    score: options.ScoreName = None,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    dtype: options.Dtype = "auto",
) -> None:
    """Label each image, and say whether it is none of the known classes."""
    from ..auto import load_model
    from ..data.folders import iter_image_paths
    from ..detection.prediction import Prediction

    files = iter_image_paths(paths)
    first = next(files, None)
    if first is None:
        raise InputError(f"There are no images in {some([str(path) for path in paths])}.")
    detector = load_model(model, revision=revision, backbone=backbone, dtype=dtype, inference_only=True)

    def rows() -> Iterator[dict[str, Any]]:
        for path, result in detector.predict_each(chain([first], files), score=score):
            yield {
                "path": str(path),
                **(result._asdict() if isinstance(result, Prediction) else {"error": result.reason}),
            }

    label_width = min(40, max(map(len, detector.class_names)))
    if stream_rows(rows(), {"label": label_width, "confidence": 0, "id_score": 0, "is_ood": 0, "path": 0}, form):
        raise Exit(1)
