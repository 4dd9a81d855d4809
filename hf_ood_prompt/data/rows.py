"""Rows that can only be had one at a time, such as a stream's or a transform's, as a plain data set."""

import io
import mmap
import os
import uuid
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from tempfile import TemporaryFile
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from PIL import Image

from ..errors import InputError
from ..images.decoding import UnreadableImageError, decode_image, decode_values, taken
from ..images.losses import INVISIBLE, Losses, is_deep, shown_otherwise
from ..images.pixels import is_array, to_rgb
from ..images.sources import image_sources, undecoded
from ..progress import progress_bar
from .columns import named_label_columns
from .labels import check_characters

_STORED = datasets.Image().pa_type
_ARRAY_FEATURES = (datasets.Array2D, datasets.Array3D)


def plain_dataset(rows: Any) -> datasets.Dataset:
    """A row is a dict, an image, or a pair of image and label. `{class: photos}` works too."""
    features = getattr(rows, "features", None) or {}
    if isinstance(rows, datasets.Dataset):
        if rows.format["type"] != "custom":
            has_images = any(isinstance(feature, datasets.Image) for feature in features.values())
            if has_images or not any(map(_holds_arrays, features.values())):
                return rows
            rows = rows.with_format("numpy")
    elif isinstance(rows, datasets.IterableDataset):
        rows = undecoded(rows)
    elif hasattr(rows, "iterrows"):
        rows = rows.to_dict("records")
    elif isinstance(rows, Mapping) and rows.keys() & {"image", "img"}:
        rows = [dict(zip(rows, values, strict=False)) for values in zip_longest(*rows.values())]
    elif isinstance(rows, Mapping):
        rows = [(image, name) for name, images in rows.items() for image in image_sources(images)]
    elif not isinstance(rows, Iterable) and not hasattr(rows, "__getitem__"):
        raise InputError(f"Expected a folder, a CSV, a Hub id, a data set or its rows, not {type(rows).__name__}.")
    table = _table_of(rows)
    if isinstance(rows, datasets.Dataset):  # A transform may give the images alone.
        for name in set(named_label_columns(features)) - set(table.column_names):
            table = table.append_column(name, rows.select_columns(name).with_format("arrow")[:].column(0))
    own = datasets.Features.from_arrow_schema(table.schema)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.type == _STORED:
            own[name] = datasets.Image()
        elif pa.types.is_integer(column.type) and isinstance(features.get(name), datasets.ClassLabel):
            own[name] = features[name]
    info = datasets.DatasetInfo(features=own, dataset_name=getattr(getattr(rows, "info", None), "dataset_name", None))
    return datasets.Dataset(table, info=info, fingerprint=uuid.uuid4().hex)


def _holds_arrays(feature: Any) -> bool:
    return isinstance(feature, _ARRAY_FEATURES) or isinstance(getattr(feature, "feature", None), datasets.List)


def _table_of(rows: Iterable[Any]) -> pa.Table:
    """The first row says which columns hold images."""
    others: dict[str, list[Any]] = {}
    with TemporaryFile() as file, progress_bar("Reading rows", None, "row") as bar:
        writer, pictures, losses = None, [], Losses()
        for number, row in enumerate(map(_as_dict, rows)):
            if writer is None:
                pictures = [name for name, value in row.items() if name == "image" or _is_picture(value)]
                others = {name: [] for name in row if name not in pictures}
                writer = pa.ipc.new_stream(file, pa.schema(dict.fromkeys(pictures, _STORED)))
            cells = {name: pa.array([_stored(row.get(name), number, losses)], _STORED) for name in pictures}
            writer.write(pa.record_batch(cells))
            for name, values in others.items():
                value: Any = row.get(name)
                values.append(value.tolist() if hasattr(value, "tolist") else value)
            bar.update()
        if writer is None:
            raise InputError("The data set has no rows. A generator can be read only once.")
        writer.close()
        file.flush()
        table = pa.ipc.open_stream(pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))).read_all()
    columns = {name: table[name] for name in pictures}
    for name, values in others.items():
        check_characters(values)
        try:
            columns[name] = pa.array(values, from_pandas=True)  # NaN is missing
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # paths, or numbers beside names
            columns[name] = pa.array([None if value is None else str(value) for value in values])
    return pa.table(columns)


def _as_dict(row: Any) -> Mapping[str, Any]:
    if isinstance(row, tuple | list) and len(row) == 2:
        return {"image": row[0], "label": row[1]}
    return row if isinstance(row, Mapping) else {"image": row}


def _is_picture(value: Any) -> bool:
    if isinstance(value, Mapping):
        return value.keys() == {"bytes", "path"}
    return value.ndim > 1 if is_array(value) else isinstance(value, Image.Image | bytes) or hasattr(value, "read")


def _stored(image: Any, row: int, losses: Losses) -> dict[str, Any]:
    """As `datasets` stores an image. Pixels are encoded without loss, and those of a mask keep their mode."""
    source = taken(np.array(image) if isinstance(image, list) else image)
    content = getattr(source, "content", source)
    if isinstance(content, str | os.PathLike | bytes):
        is_bytes, name = isinstance(content, bytes), image.get("path") if isinstance(image, Mapping) else None
        return {"bytes": content, "path": name} if is_bytes else {"bytes": None, "path": os.fspath(content)}
    try:
        pixels = decode_values(source)[0]
        if pixels.mode in ("RGBA", "LA") and INVISIBLE in shown_otherwise(pixels, to_rgb(pixels)):
            pixels = pixels.convert("RGBA")  # Only its transparency tells why it looks blank.
        elif pixels.mode not in ("1", "L", "P", "RGB"):
            pixels = decode_image(source, losses=losses)
        elif is_deep(pixels):
            decode_image(source, losses=losses)  # What is stored no longer shows that it had 16 bits.
    except UnreadableImageError as error:
        return {"bytes": b"", "path": f"row {row}: {error.reason}"}  # It is named, or skipped, when its turn comes.
    pixels.save(encoded := io.BytesIO(), "PNG", compress_level=1)
    return {"bytes": encoded.getvalue(), "path": None}
