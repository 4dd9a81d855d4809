"""What each release saved, and the images of its expected predictions."""

import json
from pathlib import Path

import numpy as np

SAVED = Path(__file__).parent / "saved_models"
IMAGES = [np.array(pixels, dtype=np.uint8) for pixels in json.loads((SAVED / "images.json").read_text())]
