"""Running a whole export on ONNX Runtime."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..formats.exports import GRAPH, PIXELS, PROBABILITIES, ExportSettings, check_parts, explain_damage
from .libraries import import_onnxruntime

# Packing the weights makes each image a quarter faster, but takes as long as that saves on about this many.
IMAGES_BEFORE_PACKING = 24


def open_session(graph: Path | bytes, folder: Path, threads: int, packed: bool = True) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.disable_prepacking", "0" if packed else "1")
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    with explain_damage(folder / GRAPH):
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxRuntimeEngine:
    def __init__(self, folder: Path, settings: ExportSettings, threads: int) -> None:
        self._graph = folder / GRAPH
        self._settings = settings
        self._threads = threads
        self._session = self._open(self._graph, packed=False)
        self._until_packing = IMAGES_BEFORE_PACKING
        self.description = "ONNX Runtime"

    def _open(self, graph: Path | bytes, packed: bool = True) -> Any:
        """Checked each time: the folder may hold another export by now, whose graph must not meet these names."""
        session = open_session(graph, self._graph.parent, self._threads, packed)
        check_parts(self._graph.parent, self._settings, session.get_modelmeta().custom_metadata_map)
        return session

    def open_ranking(self) -> None:
        """Protobuf merges messages that follow each other, so these bytes add model.graph.output.name to the graph."""
        if self._settings.has_ranking and self._session.get_outputs()[-1].name != PROBABILITIES:
            output = PROBABILITIES.encode()
            for field in (1, 12, 7):
                output = bytes([field << 3 | 2, len(output)]) + output
            self._session = self._open(self._graph.read_bytes() + output)
            self._until_packing = 0

    def run(self, pixels: np.ndarray) -> list[np.ndarray]:
        """[1, 3, H, W] -> label, confidence, score and, after `open_ranking`, the probabilities."""
        self._until_packing -= 1
        if self._until_packing == 0:
            with suppress(InputError):  # The session that is open is slower, but right.
                self._session = self._open(self._graph)
        label, confidence, score, _, *ranking = self._session.run(None, {PIXELS: pixels})
        return [label, confidence, score, *ranking]
