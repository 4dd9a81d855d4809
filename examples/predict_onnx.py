"""Use an export without this package, as a guide for other languages. `load_model` reads more kinds of photo.

hf-ood-prompt export out --output exported
python examples/predict_onnx.py exported a.jpg more-photos/
"""

import json
import math
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps


def photos_in(folder: Path) -> list[Path]:
    files = sorted(folder.rglob("[!.]*"))
    return [file for file in files if file.suffix.lower() in (".jpg", ".jpeg", ".png", ".webp", ".bmp")]


def preprocess(file: str | Path, settings: dict[str, Any]) -> np.ndarray:
    """[3, H, W] from an 8-bit image."""
    upright = ImageOps.exif_transpose(Image.open(file)).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    if size := settings["resize"]:
        if "shortest_edge" in size:
            width, height = (size["shortest_edge"] * side // min(image.size) for side in image.size)
        else:
            width, height = size["width"], size["height"]
        image = image.resize((width, height), settings["resample"])
    if crop := settings["center_crop"]:
        left, top = (image.width - crop["width"]) // 2, (image.height - crop["height"]) // 2
        image = image.crop((left, top, left + crop["width"], top + crop["height"]))
    pixels = (np.asarray(image) * settings["rescale"] - settings["mean"]) / settings["std"]
    return pixels.transpose(2, 0, 1).astype(np.float32)


def action(confidence: float, id_score: float, is_ood: bool, config: dict[str, Any]) -> str:
    if is_ood or not (rule := config.get("certificate")):
        return "reject" if is_ood else "accept"
    sureness = confidence * (1 + math.tanh((id_score - rule["centre"]) / rule["spread"] / 2)) / 2
    return "accept" if sureness > rule["bar"] else "ask"


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    folder, *paths = sys.argv[1:]
    files = [str(file) for path in map(Path, paths) for file in (photos_in(path) if path.is_dir() else [path])]
    session = onnxruntime.InferenceSession(Path(folder, "model.onnx"))
    # The graph's own copy of onnx_config.json, which cannot be that of another export.
    config = json.loads(session.get_modelmeta().custom_metadata_map["onnx_config.json"])
    for file in files:
        outputs = session.run(None, {"pixel_values": preprocess(file, config["preprocessing"])[None]})
        label, confidence, id_score, is_ood = (output.item() for output in outputs)
        result = {"label": config["class_names"][label], "confidence": confidence, "id_score": id_score}
        print(
            json.dumps(
                {"path": file, **result, "is_ood": is_ood, "action": action(confidence, id_score, is_ood, config)}
            )
        )
