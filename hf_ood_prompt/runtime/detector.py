"""An export as a predictor, with NumPy, Pillow and a runtime alone."""

import os
from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..detection.predictor import Outcome, Outcomes, Predictor
from ..detection.rule import Rule
from ..errors import InputError, check_choice, require_extra, warn
from ..formats.exports import GRAPH, SETTINGS, ExportSettings, file_checksum, read_export_settings
from ..images.decoding import ImageSource, UnreadableImageError, as_given
from ..images.losses import Losses
from ..images.threads import map_ahead, runs_of
from ..images.views import decode_for, trim_strip
from .onnx_runtime import OnnxRuntimeEngine
from .open_vino import OpenVinoEngine

RUNTIMES = ("auto", "openvino", "onnxruntime")


def asked_runtime(runtime: str | None = None) -> str:
    """The one that the caller or the environment names, once it is known to be installed."""
    if runtime in (None, "auto"):
        runtime = os.environ.get("HF_OOD_PROMPT_RUNTIME")
    runtime = runtime or "auto"
    check_choice("runtime", runtime, RUNTIMES)
    if runtime == "openvino":
        require_extra("openvino", "The runtime 'openvino'", "openvino", "onnxruntime")
    require_extra("onnx", "Opening an export", "onnxruntime")
    return runtime


def _runtime_for(settings: ExportSettings, asked: str) -> str:
    if asked == "openvino" and not settings.has_head:
        raise InputError("This export is of an older format, which OpenVINO cannot run. Export the model again.")
    if asked != "auto":
        return asked
    return "openvino" if settings.has_head and find_spec("openvino") else "onnxruntime"


class ExportedDetector(Predictor):
    """What `export_onnx` wrote. It imports neither torch nor transformers, and decodes photos as the source model does.

    Args:
        folder: Holds model.onnx and onnx_config.json.
        threads: For the runtime. By default `OMP_NUM_THREADS`, or one for each core.
        runtime: "openvino" or "onnxruntime". By default `HF_OOD_PROMPT_RUNTIME`, or OpenVINO where it is installed.
        dtype: "float32" keeps OpenVINO from using bfloat16 on a CPU that has it. By default `HF_OOD_PROMPT_DTYPE`.

    Attributes:
        runtime: The one that is used.
        threshold: An image is accepted from this score on.
        image_size: The side of the square that the model sees.
        reference: How usual photos are decided, for `drift`. None where the export has no such record.

    Raises:
        InputError: The export is damaged, or of a newer format, or the runtime that was asked for cannot run it.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        threads: int | None = None,
        runtime: str | None = None,
        dtype: Any = None,
    ) -> None:
        asked = asked_runtime(runtime)
        self._folder = Path(folder)
        self._settings = read_export_settings(self._folder / SETTINGS)
        self._own_rule = self._settings.rule
        self.image_size = self._settings.image_size
        self.runtime = _runtime_for(self._settings, asked)
        threads = threads or int(os.environ.get("OMP_NUM_THREADS", "0").split(",")[0] or 0)
        if dtype in (None, "auto"):
            dtype = os.environ.get("HF_OOD_PROMPT_DTYPE") or "auto"
        dtype = str(dtype).removeprefix("torch.")
        check_choice("dtype", dtype, ["auto", "float32", "bfloat16", "float16"])
        self._engine: OpenVinoEngine | OnnxRuntimeEngine
        if self.runtime == "openvino":
            self._engine = OpenVinoEngine(self._folder, self._settings, threads, dtype == "float32")
        else:
            self._engine = OnnxRuntimeEngine(self._folder, self._settings, threads)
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

    def push_to_hub(
        self,
        repo_id: str,
        *,
        with_examples: bool = False,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        commit_message: str | None = None,
        license: str | None = None,
    ) -> Any:
        """Upload the export and a card as one commit. A card that was edited on the Hub stays.

        Args:
            repo_id: As user/name. It is made if need be.
            with_examples: Allow an export whose score holds the training photos' features.
            private: Push only to a private repo.
            token: A Hub token.
            revision: A branch.
            commit_message: Of the commit.
            license: An id from the Hub's list, such as "apache-2.0". By default, the one that the repo has.

        Returns:
            The `CommitInfo`.

        Raises:
            InputError: The Hub refuses, the repo holds a saved model, the threshold was changed, or the export holds
                the training photos' features and `with_examples` does not allow that.
        """
        if self._own_rule != self._settings.rule:
            raise InputError("An export is pushed with its built-in threshold. For another one, export again.")
        from .pushing import push_export

        return push_export(
            self._folder,
            self._settings,
            repo_id,
            with_examples,
            private=private,
            token=token,
            revision=revision,
            commit_message=commit_message,
            license=license,
        )

    def _rule(self, score: str | None = None) -> Rule:
        own = self._own_rule.score
        if score not in (None, own):
            raise InputError(f"This export has only the score {own!r}. Export again with --score {score}.")
        return self._own_rule

    def _identity(self) -> tuple[str, Rule]:
        return self._settings.checksum or file_checksum(self._folder / GRAPH), self._own_rule

    def _choose_threshold(self, value: float, score: str) -> None:
        if self._own_rule.certificate:
            warn("The certified precision does not hold for another threshold, so the model no longer asks.")
        self._own_rule = replace(self._own_rule, threshold=value, certificate=None)

    def _outcomes(self, sources: Iterable[Any], score: str, batch_size: int | None, explain: bool) -> Outcomes:
        """The images run one at a time."""
        if explain:
            self._engine.open_ranking()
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
        label, confidence, score, *ranking = self._engine.run(pixels[None])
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
