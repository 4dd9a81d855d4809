from pathlib import Path
from typing import Annotated

from typer import Option

from . import options
from .output import say


def export(
    model: options.Model,
    output: Annotated[Path, Option(help="The folder for model.onnx and onnx_config.json.", metavar="DIR")],
    score: options.ScoreName = None,
    overwrite: options.Overwrite = False,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
) -> None:
    """Write one ONNX model from pixels to label, score and decision."""
    from ..auto import load_detector
    from ..export import GRAPH, check_export, export_onnx

    check_export(output, overwrite)
    options.check_writable(output / GRAPH)
    detector = load_detector(model, revision=revision, backbone=backbone, device="cpu", inference_only=True)
    say(f"Wrote {export_onnx(detector, output, score=score, overwrite=overwrite)}")
