"""One ONNX model from pixels to label, score and decision."""

import json
import os
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

from .backbones.features import FeatureExtractor
from .detection.detector import Detector
from .detection.head import ODIN_SCORE, Head
from .errors import InputError

EXPORT_VERSION = 1
GRAPH, SETTINGS = "model.onnx", "onnx_config.json"
OUTPUTS = ("label", "confidence", "id_score", "is_ood")


class _PixelsToDecision(nn.Module):
    def __init__(self, extractor: FeatureExtractor, head: Head, score: str) -> None:
        super().__init__()
        # Registered, so that their weights are the graph's; unused ones are left out.
        self.towers = extractor.backbone.model
        self.encoder = extractor.encoder and extractor.encoder.model
        self.networks = nn.ModuleList(each for each in vars(head).values() if isinstance(each, nn.Module))
        self.extractor, self.head, self.score = extractor, head, score

    def forward(self, pixel_values: Tensor) -> tuple[Tensor, ...]:
        features = self.extractor(pixel_values, torch.float32)
        probabilities = self.head.class_logits(features).softmax(-1)
        score = self.head.scores()[self.score](features)
        accepted = score >= self.head.thresholds[self.score].value
        return probabilities.argmax(-1), probabilities.amax(-1), score, ~accepted


def check_export(folder: Path, overwrite: bool) -> None:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError('Exporting needs the onnx extra. In the project\'s folder: pip install ".[onnx]"')
    if (folder / GRAPH).exists() and not overwrite:
        raise InputError(f"{str(folder)!r} already holds {GRAPH}. Choose another folder, or pass --overwrite.")


def export_onnx(
    model: Detector, folder: str | os.PathLike[str], *, score: str | None = None, overwrite: bool = False
) -> Path:
    """Write model.onnx, in float32, and onnx_config.json with the class names and preprocessing. Returns the former."""
    folder, head, backbone = Path(folder), model.head, model.backbone
    check_export(folder, overwrite)
    name = head.score_name(score)
    if name == ODIN_SCORE:
        raise InputError("ODIN needs gradients, so it cannot be exported. Choose another score.")
    if name not in head.thresholds:
        raise InputError(f"The score {name!r} has no threshold to export. Set one with `calibrate`.")
    if backbone.device.type != "cpu" or backbone.model.dtype != torch.float32:
        raise InputError('Export from float32 weights on the CPU: load the model with device="cpu".')
    settings = {
        "format_version": EXPORT_VERSION,
        "class_names": model.class_names,
        "score": name,
        "threshold": head.thresholds[name].value,
        "preprocessing": backbone.preprocessing_settings(),
    }
    graph = _PixelsToDecision(model.embedder().extractor, head, name).eval()
    pixels = torch.zeros(2, 3, *[backbone.image_size] * 2)
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        graph(pixels)  # fills the head's caches with real tensors, before tracing would with fake ones
        program = torch.onnx.export(
            graph,
            (pixels,),
            input_names=["pixel_values"],
            output_names=OUTPUTS,
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props[SETTINGS] = json.dumps(settings)
    with TemporaryDirectory(dir=folder, prefix=".exporting") as scratch:
        program.save(Path(scratch, GRAPH))
        Path(scratch, SETTINGS).write_text(json.dumps(settings, indent=2) + "\n")
        for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == GRAPH):
            file.replace(folder / file.name)
    return folder / GRAPH
