"""Small pictures of mistakes and of mined crops."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np
from PIL import Image

from ..embedding.cache import recall_path
from ..embedding.image_set import ImageSet
from ..images.decoding import ImageSource, UnreadableImageError, content_digest, decode_image, source_name
from ..images.sources import image_sources
from ..images.views import View, cut_view
from .plots import data_uri

SIDE = 160
MISTAKES_SHOWN = 8


def thumbnail(image: Image.Image, side: int = SIDE) -> str:
    small, picture = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(picture, "JPEG", quality=85)
    return data_uri(picture, "jpeg")


def picture(source: ImageSource, title: str, *lines: str) -> dict[str, Any]:
    """An item of a gallery in `Findings`. A result can outlive its photos, so one that is gone is shown as grey."""
    try:
        image = decode_image(source, min_side=SIDE)
    except UnreadableImageError:
        image = Image.new("RGB", (SIDE, SIDE), "lightgrey")
        lines = (*lines, "can no longer be read")
    file = "/".join(PurePath(source_name(source)).parts[-2:])
    return {"picture": thumbnail(image), "file": file, "title": title, "lines": lines}


def gallery(
    images: ImageSet,
    names: Sequence[str],
    predicted: np.ndarray,
    scores: np.ndarray,
    badness: np.ndarray,
    wrong: np.ndarray,
) -> list[dict[str, Any]]:
    """The worst of the images that are `wrong`. Each has the "others", which get no picture."""
    found = np.flatnonzero(wrong)
    rows = found[np.argsort(-badness[found], kind="stable")].tolist()
    items = [
        {
            # The last parts tell the photo without giving away the folders above it.
            "file": "/".join(PurePath(source_name(images.sources[row])).parts[-2:]),
            "predicted": names[predicted[row]],
            "truth": None if images.labels is None else names[images.labels[row]],
            "score": scores[row],
            "among": len(rows),
        }
        for row in rows
    ]
    others = items[MISTAKES_SHOWN:]
    return [
        item | {"picture": thumbnail(decode_image(images.sources[row], min_side=SIDE)), "others": others}
        for row, item in zip(rows, items[:MISTAKES_SHOWN], strict=False)
    ]


def mined_crops(examples: Sequence[Mapping[str, Any]], train_images: Any) -> list[dict[str, Any]]:
    """The examples whose photos are found, with a "picture" for the photo and for each crop."""
    photos = _find_photos({example["digest"] for example in examples}, train_images)
    rows = []
    for example in examples:
        if example["digest"] in photos:
            image = decode_image(photos[example["digest"]], min_side=4 * SIDE)
            crops = {
                end: [
                    {**crop, "picture": thumbnail(cut_view(image, View(*crop["box"]), SIDE))}
                    for crop in example.get(end, ())
                ]
                for end in ("id", "outlier", "near")
            }
            rows.append({"label": example["label"], "picture": thumbnail(image), **crops})
    return rows


def _find_photos(digests: set[str], train_images: Any) -> dict[str, ImageSource]:
    remembered = list(filter(None, map(recall_path, digests)))
    found: dict[str, ImageSource] = {}
    for source in chain(remembered, () if train_images is None else image_sources(train_images)):
        if len(found) == len(digests):
            break
        with suppress(UnreadableImageError):
            if (digest := content_digest(source)) in digests:
                found[digest] = source
    return found
