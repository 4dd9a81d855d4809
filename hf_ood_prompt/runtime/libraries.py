"""The two runtimes, imported so that neither sends telemetry or keeps an id in the user's home."""

import os
import sys
from typing import Any

CONVERTER = "openvino.tools.ovc"


def import_onnxruntime() -> Any:
    # The variable is read as the library starts, which is before the call can be made.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def import_openvino() -> Any:
    """Without its converter, which reports being imported. OpenVINO does without it if that import fails."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault(CONVERTER, None)
    try:
        import openvino
    finally:
        if modules.get(CONVERTER) is None:
            modules.pop(CONVERTER, None)  # The user's program may still want it.
    return openvino
