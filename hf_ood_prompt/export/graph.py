"""One ONNX model from pixels to label, score and decision."""

import json
import os
import sys
import warnings
from base64 import b64encode
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import defaults
from ..analysis.calibration import NewPhotos, known_photos
from ..analysis.mixed import check_known
from ..backbones.descriptors import describe
from ..backbones.features import FeatureExtractor
from ..detection.detector import Detector
from ..detection.head import DEFAULT, PIXEL_SCORES, Head
from ..detection.reference import Reference
from ..detection.thresholds import check_enough_photos, conformal_threshold
from ..embedding.image_set import ImageSet
from ..errors import InputError, check_choice, quoted, require_extra, warn
from ..formats.exports import (
    EXAMPLE_SCORES,
    EXPORT_VERSION,
    FEATURES,
    GRAPH,
    HEAD,
    PIXELS,
    PROBABILITIES,
    SETTINGS,
    WEIGHTS,
    WEIGHTS_CHECKSUM,
    file_checksum,
)
from ..hub.privacy import is_local
from ..hub.shareable import Shareable
from ..images.sources import Images
from ..progress import say
from ..runtime import ExportedDetector
from ..runtime.detector import asked_runtime
from ..runtime.libraries import import_onnxruntime

OUTPUTS = ("label", "confidence", "id_score", "is_ood")
QUANTIZATIONS = ("int8",)
OPSET = 20
MOST_BYTES_A_FILE = 2_000_000_000  # protobuf's limit


class _PixelsToDecision(nn.Module):
    def __init__(self, extractor: FeatureExtractor, head: Head, score: str) -> None:
        super().__init__()
        # Registered, so that their weights are the graph's; unused ones are left out.
        self.towers = extractor.backbone.model
        self.encoder = extractor.encoder and extractor.encoder.model
        self.networks = nn.ModuleList(each for each in vars(head).values() if isinstance(each, nn.Module))
        self.extractor, self.head, self.score = extractor, head, score

    def forward(self, pixel_values: Tensor) -> tuple[Tensor, ...]:
        encoded = replace(self.extractor, with_descriptors=False)(pixel_values, torch.float32)
        features = encoded
        if self.extractor.with_descriptors:  # They count as the head's, since they must not be rounded.
            features = torch.cat([encoded, describe(self.extractor._levels(pixel_values) / 255)], dim=1)
        decisions = self.head.decide(features)
        probabilities = decisions.logits.softmax(-1)
        score = decisions.scores if self.score == DEFAULT else self.head.scores()[self.score](features)
        return probabilities.argmax(-1), probabilities.amax(-1), score, probabilities, encoded


def check_export(folder: Path, overwrite: bool, quantize: str | None = None) -> None:
    if quantize is not None:
        check_choice("quantization", quantize, QUANTIZATIONS)
    require_extra("onnx", "Exporting", "onnx", "onnxscript", "onnxruntime")
    asked_runtime()
    if (folder / GRAPH).exists() and not overwrite:
        raise InputError(f"{str(folder)!r} already holds {GRAPH}. Choose another folder, or pass --overwrite.")


def _check_score(name: str, with_examples: bool) -> None:
    if name in PIXEL_SCORES:
        raise InputError(f"The score {name!r} needs gradients or patches, so it cannot be exported. Choose another.")
    if name in EXAMPLE_SCORES and not with_examples:
        raise InputError(
            f"The score {name!r} would put the training photos' features into the export, and they reveal what the "
            "photos show. Choose another score, or allow it with --with-examples (with_examples=True in Python)."
        )
    if with_examples and name not in EXAMPLE_SCORES:
        raise InputError(
            f"An export of the score {name!r} has no use for the examples. Leave out --with-examples (with_examples= "
            f"in Python), which is for the scores {quoted(EXAMPLE_SCORES)}."
        )


def export_onnx(
    model: Detector,
    folder: str | os.PathLike[str],
    *,
    score: str | None = None,
    overwrite: bool = False,
    quantize: str | None = None,
    calibration: Images | None = None,
    with_examples: bool = False,
    all_known: bool = False,
) -> Path:
    """Write model.onnx, and onnx_config.json with the class names and the preprocessing. `load_model` opens them.

    Args:
        model: An ID-like or long-tail model, with float32 weights on the CPU.
        folder: Where the two files go.
        score: Another score than the default, though not odin or gl_mcm.
        overwrite: Replace an earlier export.
        quantize: "int8" for a smaller and faster model, whose scores differ a little.
        calibration: New photos of the known classes, to set the threshold on the export's own scores. Otherwise it is
            the model's.
        with_examples: Allow knn, mahalanobis or relative_mahalanobis, which put the training photos' features into the
            export. Those reveal what the photos show.
        all_known: Vouch that every photo of `calibration` is of a known class, even if many look unknown to the model.

    Returns:
        The path of model.onnx.

    Raises:
        InputError: The folder is taken, the score has no threshold or needs `with_examples`, or the photos are too few
            or seem to include unknown things.
    """
    folder = Path(folder)
    head, backbone = model._current_head(), model.backbone
    check_export(folder, overwrite, quantize)
    if all_known and calibration is None:
        raise InputError("--all-known (all_known= in Python) is about the photos of --calibrate. Give those as well.")
    name = head.score_name(score)
    _check_score(name, with_examples)
    if name not in head.thresholds:
        raise InputError(f"The score {name!r} has no threshold to export. Set one with `calibrate`.")
    if backbone.device.type != "cpu" or backbone.model.dtype != torch.float32:
        raise InputError('Exporting needs float32 weights on the CPU. Load the model with device="cpu".')
    threshold, photos = head.thresholds[name], None
    tpr = threshold.tpr if 0 < threshold.tpr < 1 else defaults.TPR
    if calibration is not None:
        given = known_photos(calibration, model.class_names)
        readable = ImageSet.of(given.images, "calibration photos")
        new = NewPhotos.among(readable, model._memory, model.embedder())
        photos = new.sources
        check_enough_photos(len(photos), tpr)
        check_known(head, new.features, given.labels_of(readable, new, model.class_names), all_known)
    reference = _reference(model, name)
    graph = _traced(model, name)
    if quantize:
        from .quantization import quantize_towers

        quantize_towers(graph)
    disclosure = model._disclosure() if isinstance(model, Shareable) else []
    if with_examples:
        disclosure = [*disclosure, f"The export holds the training photos' features, for the score {name!r}."]
    origin = backbone.name
    settings = {
        "format_version": EXPORT_VERSION,
        "class_names": model.class_names,
        "score": name,
        "preprocessing": backbone.preprocessing_settings(),
        "quantization": quantize,
        "certificate": threshold.certificate and asdict(threshold.certificate),
        "spread": head.rule(name).spread,
        "checksum": head.checksum() + (f" {quantize}" if quantize else ""),
        "reference": reference and asdict(reference),
        "backbone": origin if origin and not is_local(origin) else None,
        "disclosure": disclosure,
    }
    if threshold.certificate and (quantize or photos is not None):
        warn(
            "The certified precision was measured on the original model. The export uses the same rule for when to "
            "ask, but its scores or threshold differ a little, so the guarantee may not hold."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".exporting") as scratch:
        _save(graph, settings | {"threshold": threshold.value}, Path(scratch))
        if photos is not None:
            predictions = ExportedDetector(scratch).predict(photos)
            scores = np.array([each.id_score for each in predictions])
            labels = np.array([model.class_names.index(each.label) for each in predictions])
            settings["reference"] = asdict(Reference.of(labels, scores))
            _save(graph, settings | {"threshold": conformal_threshold(scores, tpr).value}, Path(scratch))
        written = sorted(Path(scratch).iterdir(), key=lambda file: file.name == GRAPH)
        for file in written:
            file.replace(folder / file.name)
    if WEIGHTS not in {file.name for file in written}:
        (folder / WEIGHTS).unlink(missing_ok=True)  # of the export that this one replaces
    for sentence in disclosure:
        say(sentence)
    return folder / GRAPH


def _reference(model: Detector, score: str) -> Reference | None:
    """In the exported score. The head's own is in the default one."""
    head = model.head
    if score == DEFAULT or head.reference is None:
        return head.reference
    held_out = model._memory.held_out()
    if held_out is None or not len(held_out.features):
        return None
    labels = head.predict(held_out.features).labels
    return Reference.of(labels, head.score(held_out.features, score), head.reference.is_fair)


def _traced(model: Detector, score: str) -> Any:
    """An `onnx_ir.Model` whose threshold is still to be filled in."""
    import onnx_ir as ir

    import_onnxruntime()  # before the exporter can import it with its telemetry on
    module = _PixelsToDecision(model.embedder().extractor, model.head, score).eval()
    pixels = torch.zeros(2, 3, *[model.backbone.image_size] * 2)
    # Some releases of onnxscript print their progress.
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning), redirect_stdout(sys.stderr):
        module(pixels)  # fills the head's caches with real tensors, before tracing would with fake ones
        program = torch.onnx.export(
            module,
            (pixels,),
            input_names=[PIXELS],
            output_names=[*OUTPUTS[:3], PROBABILITIES, FEATURES],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    features = graph.outputs.pop()
    program.model.metadata_props[HEAD] = _head_alone(program.model, features)
    scores, tape = graph.outputs[2], ir.tape.Tape(graph)
    accepted = tape.op("GreaterOrEqual", [scores, tape.initializer(ir.tensor(np.array(0.0)), "threshold")])
    # Programs unpack four outputs, so the probabilities stay a named value within.
    graph.outputs[3] = tape.op("Not", [accepted], output=ir.val(OUTPUTS[3], ir.DataType.BOOL, scores.shape))
    return program.model


def _head_alone(model: Any, features: Any) -> str:
    """Cut out here, so that opening an export needs no library that edits graphs."""
    import onnx_ir as ir

    graph = ir.convenience.extract(model.graph, [features, *model.graph.inputs], list(model.graph.outputs))
    head = ir.Model(graph, ir_version=model.ir_version)
    return b64encode(ir.to_proto(head).SerializeToString()).decode()


def _save(model: Any, settings: dict[str, Any], folder: Path) -> None:
    import onnx_ir as ir

    model.graph.initializers["threshold"].const_value = ir.tensor(np.array(settings["threshold"]), name="threshold")
    model.metadata_props[SETTINGS] = json.dumps(settings)
    size = sum(each.const_value.nbytes for each in model.graph.initializers.values())
    size += len(model.metadata_props[HEAD])
    ir.save(model, folder / GRAPH, external_data=WEIGHTS if size > MOST_BYTES_A_FILE else None)
    if size > MOST_BYTES_A_FILE:
        settings = settings | {WEIGHTS_CHECKSUM: file_checksum(folder / WEIGHTS)}
    (folder / SETTINGS).write_text(json.dumps(settings, indent=2) + "\n")
