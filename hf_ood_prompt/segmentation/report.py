"""The report on a segmenter."""

from __future__ import annotations

import io
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ..defaults import IGNORED
from ..images.decoding import decode_image, source_name
from ..report.plots import data_uri
from ..report.rendering import write_page
from .masks import class_colours

if TYPE_CHECKING:
    from .evaluation import Example, SegmentationEvaluation

OPACITY = 0.6


def write_segmentation_report(evaluation: SegmentationEvaluation, classes: list[list[str]], file: Path) -> None:
    summary, colours = evaluation.summary(), class_colours()
    values = evaluation.config.ids(list(summary["classes"]))
    write_page(
        file,
        "segmentation/report.html",
        summary=summary,
        classes=classes,
        legend={name: colours[value].tobytes().hex() for name, value in zip(summary["classes"], values, strict=True)},
        galleries={
            "Photos from across the set": [_overlays(evaluation, example) for example in evaluation.spread],
            "The most wrong pixels": [_overlays(evaluation, example) for example in evaluation.worst],
        },
    )


def _overlays(evaluation: SegmentationEvaluation, example: Example) -> dict[str, Any]:
    source = evaluation.photos.images[example.row]
    height, width = example.reference.shape
    photo = np.array(decode_image(source, min_side=max(width, height)).resize((width, height)))

    def picture(mask: np.ndarray) -> str:
        weight, content = OPACITY * (mask != IGNORED)[..., None], io.BytesIO()
        blended = (1 - weight) * photo + weight * class_colours()[mask]
        Image.fromarray(blended.astype(np.uint8)).save(content, "JPEG", quality=85)
        return data_uri(content, "jpeg")

    masks = {
        "photo": np.full_like(example.reference, IGNORED),
        "mask": example.reference,
        "prediction": example.predicted,
    }
    pictures = {title: picture(mask) for title, mask in masks.items()}
    return {"file": PurePath(source_name(source)).name, "wrong": example.wrong, "pictures": pictures}
