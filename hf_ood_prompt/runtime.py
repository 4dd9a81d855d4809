"""Predicting from an export, with NumPy, Pillow and ONNX Runtime alone."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .detection.predictor import Outcome, Outcomes, Predictor
from .detection.rule import Rule
from .errors import InputError, require_extra, warn
from .formats.exports import GRAPH, PROBABILITIES, SETTINGS, check_parts, file_checksum, read_export_settings
from .images.decoding import ImageSource, UnreadableImageError, as_given
from .images.losses import Losses
from .images.threads import map_ahead, runs_of
from .images.views import decode_for, trim_strip

# Packing the weights makes each image a quarter faster, but takes as long as that saves on about this many.
IMAGES_BEFORE_PACKING = 24


def is_export(name: str | os.PathLike[str]) -> bool:
    """A folder that also holds the saved model counts as that."""
    has_files = any(os.path.isfile(os.path.join(name, file)) for file in (GRAPH, SETTINGS))
    return has_files and not os.path.exists(os.path.join(name, "adapter_config.json"))


def refuse_export(name: str | os.PathLike[str]) -> None:
    if is_export(name):
        raise InputError(
            f"{os.fspath(name)!r} is an export, which can only predict, with `hf-ood-prompt predict` or `serve`. "
            "Give the saved model that it was exported from."
        )


class ExportedDetector(Predictor):
    """What `export_onnx` wrote. It imports neither torch nor transformers, and decodes photos as the source model does.

    Args:
        folder: Holds model.onnx and onnx_config.json.
        threads: For ONNX Runtime. By default `OMP_NUM_THREADS`, or one for each core.

    Attributes:
        threshold: An image is accepted from this score on.
        image_size: The side of the square that the model sees.
        reference: How usual photos are decided, for `drift`. None where the export has no such record.

    Raises:
        InputError: The export is damaged, or of a newer format.
    """

    def __init__(self, folder: str | os.PathLike[str], *, threads: int | None = None) -> None:
        require_extra("onnx", "Opening an export", "onnxruntime")
        file = Path(folder, SETTINGS)
        self._graph = Path(folder, GRAPH)
        self._settings = read_export_settings(file)
        self._own_rule = self._settings.rule
        self.image_size = self._settings.image_size
        self._threads = threads or int(os.environ.get("OMP_NUM_THREADS", "0").split(",")[0] or 0)
        self._session = self._open(self._graph, packed=False)
        self._until_packing = IMAGES_BEFORE_PACKING
        check_parts(Path(folder), self._settings, self._session.get_modelmeta().custom_metadata_map)
        self.reference = self._settings.reference

    @property
    def class_names(self) -> list[str]:
        return self._settings.class_names

    @property
    def threshold(self) -> float | None:
        return self._own_rule.threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self.set_threshold(value)

    def _open(self, graph: Path | bytes, packed: bool = True) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.add_session_config_entry("session.disable_prepacking", "0" if packed else "1")
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self._graph.parent)
        )
        try:
            return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no base class.
            raise InputError(
                f"{str(self._graph)!r} is missing or damaged ({error}). Copy or export it again."
            ) from error

    def _reopen(self, graph: Path | bytes) -> None:
        """The folder may hold another export by now, whose graph must not meet these names."""
        session = self._open(graph)
        check_parts(self._graph.parent, self._settings, session.get_modelmeta().custom_metadata_map)
        self._session = session

    def _open_ranking(self) -> None:
        """Protobuf merges messages that follow each other, so these bytes add model.graph.output.name to the graph."""
        if self._settings.has_ranking and self._session.get_outputs()[-1].name != PROBABILITIES:
            output = PROBABILITIES.encode()
            for field in (1, 12, 7):
                output = bytes([field << 3 | 2, len(output)]) + output
            self._reopen(self._graph.read_bytes() + output)
            self._until_packing = 0

    def _rule(self, score: str | None = None) -> Rule:
        own = self._own_rule.score
        if score not in (None, own):
            raise InputError(f"This export has only the score {own!r}. Export again with --score {score}.")
        return self._own_rule

    def _identity(self) -> tuple[str, Rule]:
        return self._settings.checksum or file_checksum(self._graph), self._own_rule

    def _choose_threshold(self, value: float, score: str) -> None:
        if self._own_rule.certificate:
            warn("The certified precision does not hold for another threshold, so the model no longer asks.")
        self._own_rule = replace(self._own_rule, threshold=value, certificate=None)

    def _outcomes(self, sources: Iterable[Any], score: str, batch_size: int | None, explain: bool) -> Outcomes:
        """The images run one at a time."""
        if explain:
            self._open_ranking()
        losses = Losses()
        steps = self._settings.preprocessing

        def read(source: ImageSource) -> tuple[Any, Any]:
            try:
                return as_given(source), preprocess(decode_for(source, self.image_size, losses=losses), steps)
            except UnreadableImageError as error:
                return as_given(source), error

        decoded = chain.from_iterable(map_ahead(read, run) for run in runs_of(sources, batch_size == 1))
        return ((given, self._outcome(each) if isinstance(each, np.ndarray) else each) for given, each in decoded)

    def _outcome(self, pixels: np.ndarray) -> Outcome:
        self._until_packing -= 1
        if self._until_packing == 0:
            with suppress(InputError):  # The session that is open is slower, but right.
                self._reopen(self._graph)
        label, confidence, score, _, *ranking = self._session.run(None, {"pixel_values": pixels[None]})
        return Outcome(label.item(), confidence.item(), score.item(), probabilities=ranking[0][0] if ranking else None)


def preprocess(image: Image.Image, steps: dict[str, Any]) -> np.ndarray:
    """[3, H, W], as the backbone's image processor gives it."""
    size, crop = steps["resize"], steps["center_crop"]
    if size and "shortest_edge" in size:
        image = trim_strip(image)
        width, height = (size["shortest_edge"] * side // min(image.size) for side in image.size)
        size = {"width": width, "height": height}
    if size:
        image = image.resize((size["width"], size["height"]), steps["resample"])
    if crop:
        left, top = (image.width - crop["width"]) // 2, (image.height - crop["height"]) // 2
        image = image.crop((left, top, left + crop["width"], top + crop["height"]))
    pixels = (np.asarray(image) * steps["rescale"] - steps["mean"]) / steps["std"]
    return pixels.transpose(2, 0, 1).astype(np.float32)
