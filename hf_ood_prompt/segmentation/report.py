"""The report on a segmenter."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from PIL import Image

from ..defaults import IGNORED
from ..images.decoding import decode_image, source_name
from ..report.plots import data_uri
from ..report.rendering import write_page
from .config import SegmenterConfig
from .masks import class_colours
from .photos import MaskedPhotos

OPACITY = 0.6


def write_segmentation_report(
    summary: dict[str, Any],
    classes: list[list[str]],
    config: SegmenterConfig,
    photos: MaskedPhotos,
    galleries: Mapping[str, Sequence[tuple]],
    file: Path,
) -> None:
    colours, values = class_colours(), config.ids(list(summary["classes"]))
    write_page(
        file,
        "segmentation/report.html",
        summary=summary,
        classes=classes,
        legend={name: colours[value].tobytes().hex() for name, value in zip(summary["classes"], values, strict=True)},
        galleries={title: [_overlays(photos, *each) for each in examples] for title, examples in galleries.items()},
    )


def _overlays(
    photos: MaskedPhotos, wrong: float, row: int, reference: np.ndarray, predicted: np.ndarray
) -> dict[str, Any]:
    source = photos.images[row]
    height, width = reference.shape
    photo = np.array(decode_image(source, min_side=max(width, height)).resize((width, height)))

    def picture(mask: np.ndarray) -> str:
        weight, content = OPACITY * (mask != IGNORED)[..., None], io.BytesIO()
        blended = (1 - weight) * photo + weight * class_colours()[mask]
        Image.fromarray(blended.astype(np.uint8)).save(content, "JPEG", quality=85)
        return data_uri(content, "jpeg")

    masks = {"photo": np.full_like(reference, IGNORED), "mask": reference, "prediction": predicted}
    pictures = {title: picture(mask) for title, mask in masks.items()}
    return {"file": PurePath(source_name(source)).name, "wrong": wrong, "pictures": pictures}
