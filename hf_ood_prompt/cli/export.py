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
    output: Annotated[Path, Option(help="The folder to write the export to.", metavar="DIR")],
    quantize: Annotated[
        str | None, Option(help="Make the export smaller and faster. Its scores change a little.", metavar="int8")
    ] = None,
    check: Annotated[
        str | None, Option(help="Compare the export with the original model on these photos.", metavar="DATA")
    ] = None,
    calibrate: Annotated[
        str | None, Option(help="Set the export's threshold from new photos of the known classes.", metavar="DATA")
    ] = None,
    all_known: options.AllKnown = False,
    score: options.ScoreName = None,
    with_examples: Annotated[
        bool,
        Option("--with-examples", help="Allow a --score that puts the training photos' features into the export."),
    ] = False,
    overwrite: options.Overwrite = False,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    encoder: options.Encoder = None,
) -> None:
    """Convert a model to ONNX, so that it runs without torch. Give the new folder to `predict` or `serve`."""
    from ..auto import load_detector
    from ..embedding.image_set import ImageSet
    from ..export.comparison import comparison_text
    from ..export.graph import check_export, export_onnx
    from ..formats.exports import GRAPH, WEIGHTS
    from ..runtime import ExportedDetector

    for exporter in ("torch.onnx", "onnxscript"):  # They report on operators that this model does not have.
        logging.getLogger(exporter).setLevel(logging.ERROR)
    check_export(output, overwrite, quantize)
    check_writable(output / GRAPH)
    to_check = ImageSet.of(DataReader().read_images([check], "test"), check).sources if check else None
    to_calibrate = DataReader().read_with_any_labels(calibrate) if calibrate else None
    loading = {
        "revision": revision,
        "backbone": backbone,
        "encoder": encoder,
        "device": "cpu",
        "dtype": "float32",
        "inference_only": True,
        # Calibrating needs them to leave out the photos that were trained on.
        "with_examples": score is not None or calibrate is not None,
    }
    detector = load_detector(model, **loading)
    file = export_onnx(
        detector,
        output,
        score=score,
        overwrite=overwrite,
        quantize=quantize,
        calibration=to_calibrate,
        with_examples=with_examples,
        all_known=all_known,
    )
    for each in filter(Path.is_file, (file, output / WEIGHTS)):
        say(f"Wrote {each} ({each.stat().st_size / 1e6:.0f} MB)")
    if quantize and not calibrate:
        say(
            "The export has the original model's threshold, but its scores differ a little. "
            "Use --check DATA to compare the two, or --calibrate DATA to set a new threshold."
        )
    if to_check:
        exported = ExportedDetector(output)
        print(f"Runtime: {exported._engine.description}")
        print(comparison_text(detector.predict(to_check, score=score), exported.predict(to_check)))
