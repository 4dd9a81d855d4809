import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from ..data.reader import DataReader
from ..errors import check_writable
from ..progress import say
from . import options


def export(
    model: options.Model,
    output: Annotated[Path, Option(help="The folder for model.onnx and onnx_config.json.", metavar="DIR")],
    quantize: Annotated[str | None, Option(help="Smaller and faster; scores differ a little.", metavar="int8")] = None,
    check: Annotated[str | None, Option(help="Compare export and source on these photos.", metavar="DATA")] = None,
    calibrate: Annotated[
        str | None, Option(help="Set the threshold on the export's scores of new, known photos.", metavar="DATA")
    ] = None,
    score: options.ScoreName = None,
    overwrite: options.Overwrite = False,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
) -> None:
    """Write one ONNX model from pixels to label, score and decision. `predict` and `serve` take its folder."""
    from ..auto import load_detector
    from ..embedding.image_set import ImageSet
    from ..export.comparison import comparison_text
    from ..export.graph import check_export, export_onnx
    from ..runtime import GRAPH, ExportedDetector

    for exporter in ("torch.onnx", "onnxscript"):  # They report on operators that this model does not have.
        logging.getLogger(exporter).setLevel(logging.ERROR)
    check_export(output, overwrite, quantize)
    check_writable(output / GRAPH)
    to_check, to_calibrate = (
        ImageSet.of(DataReader().read_images([data], "test"), data).sources if data else None
        for data in (check, calibrate)
    )
    loading = {"revision": revision, "backbone": backbone, "device": "cpu", "dtype": "float32", "inference_only": True}
    detector = load_detector(model, **loading)
    file = export_onnx(detector, output, score=score, overwrite=overwrite, quantize=quantize, calibration=to_calibrate)
    say(f"Wrote {file} ({file.stat().st_size / 1e6:.0f} MB)")
    if quantize and not calibrate:
        say("The threshold is the source's. --check DATA shows how it holds, and --calibrate DATA sets it anew.")
    if to_check:
        print(comparison_text(detector.predict(to_check, score=score), ExportedDetector(output).predict(to_check)))
