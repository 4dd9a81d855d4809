"""Running an export's encoders on OpenVINO.

The head stays on ONNX Runtime. It needs float64, which OpenVINO would turn into float32 or bfloat16.
"""

from base64 import b64decode
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.exports import FEATURES, GRAPH, HEAD, PIXELS, SETTINGS, ExportSettings, check_parts, explain_damage
from .convolutions import has_slow_products, use_convolutions
from .libraries import import_openvino
from .onnx_runtime import open_session

# Several times the relative error of a product in bfloat16.
ROUNDING = 0.02


def prefers_bfloat16(core: Any) -> bool:
    """On ARM it would choose float16, in which the largest channels can overflow."""
    return bool(core.get_property("CPU", "INFERENCE_PRECISION_HINT") == import_openvino().Type.bf16)


def multiplies_rightly(core: Any, precision: str) -> bool:
    """Whether a small product runs in this precision here, and gives what NumPy gives."""
    openvino = import_openvino()
    ops = openvino.opset13
    generator = np.random.default_rng(0)
    x = generator.standard_normal((1, 37, 72), np.float32)
    weights = generator.standard_normal((72, 88), np.float32)
    tokens = ops.parameter(list(x.shape), np.float32)
    model = openvino.Model([ops.matmul(tokens, ops.constant(weights), False, False)], [tokens])
    try:
        compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": 1})
        found = compiled(x)[0]
    except RuntimeError:
        return False
    expected = x @ weights
    return bool(np.linalg.norm(found - expected) < ROUNDING * np.linalg.norm(expected))


class OpenVinoEngine:
    def __init__(self, folder: Path, settings: ExportSettings, threads: int, in_float32: bool) -> None:
        openvino = import_openvino()
        core = openvino.Core()
        with explain_damage(folder / GRAPH):
            whole = core.read_model(folder / GRAPH)
            copy, head = (whole.get_rt_info(["framework", key]).astype(str) for key in (SETTINGS, HEAD))
            head = b64decode(head)
        check_parts(folder, settings, {SETTINGS: copy})
        # One thread, since idle ones would spin on the cores that the encoders need.
        self._head = open_session(head, folder, threads=1)

        encoders = openvino.Model(whole.add_outputs(FEATURES), whole.get_parameters())
        encoders.reshape([1, 3, settings.image_size, settings.image_size])
        if settings.saved["quantization"] and has_slow_products(core):
            use_convolutions(encoders)
        in_bfloat16 = not in_float32 and prefers_bfloat16(core) and multiplies_rightly(core, "bf16")
        options = {
            "INFERENCE_PRECISION_HINT": "bf16" if in_bfloat16 else "f32",
            "INFERENCE_NUM_THREADS": threads,
            # Otherwise several processes would all take the same cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._encoders = core.compile_model(encoders, "CPU", options)
        self.description = "OpenVINO, with bfloat16" if in_bfloat16 else "OpenVINO"

    def open_ranking(self) -> None:
        """The head always gives it."""

    def run(self, pixels: np.ndarray) -> list[np.ndarray]:
        """[1, 3, H, W] -> label, confidence, score and probabilities."""
        request = self._encoders.create_infer_request()  # Threads cannot share one.
        features = request.infer(pixels)[0]
        return self._head.run(None, {FEATURES: features, PIXELS: pixels})
