"""Any `datasets.Dataset`, brought to the columns "image" and "label"."""

from collections.abc import Iterable

import numpy as np
from datasets import ClassLabel, Dataset, Image

from ..errors import InputError, check_choice, quoted, warn
from .label_table import FLAGS, LABEL_HEADERS, warn_of_rejected_rows
from .labels import merge_spellings, read_labels
from .tables import header_key


def standard_columns(dataset: Dataset, image_column: str | None, label_column: str | None, labelled: bool) -> Dataset:
    """Just "image" and, where there are labels and they are wanted, a ClassLabel "label" with sorted names."""
    if labelled and "is_ood" in dataset.column_names:
        marks = dataset.with_format(None)["is_ood"]
        accepted = [row for row, mark in enumerate(marks) if not FLAGS.get(str(mark).casefold())]
        warn_of_rejected_rows(len(dataset) - len(accepted))
        dataset = dataset.select(accepted)
    if len(dataset) == 0:
        raise InputError("The data set has no rows. Choose another split or data set.")
    image_column = image_column or _guess_image_column(dataset)
    check_choice("image column", image_column, dataset.column_names)
    images = dataset.select_columns(image_column).with_format(None)
    if image_column != "image":
        images = images.rename_column(image_column, "image")
    if not isinstance(images.features["image"], Image):
        try:
            images = images.cast_column("image", Image())
        except (TypeError, ValueError, NotImplementedError) as error:
            raise InputError(f"The column {image_column!r} holds no images. Choose with --image-column.") from error
    if not labelled or not (label_column := label_column or _guess_label_column(dataset, image_column)):
        return images

    check_choice("label column", label_column, dataset.column_names)
    codes, names = read_labels(dataset, label_column)
    if names is None:
        numbers, codes = np.unique(codes, return_inverse=True)
        names = [str(number) for number in numbers]
        warn(f"The column {label_column!r} holds numbers without class names. Training needs --names for them.")
    classes = merge_spellings(names)
    names = [classes[name] for name in names]
    feature = ClassLabel(names=sorted(set(names)))
    images = images.add_column("label", np.array(feature.str2int(names))[codes], feature=feature)
    images.source_label_order = list(dict.fromkeys(names))  # which a plain list of readable names follows
    return images


def named_label_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if header_key(str(name)) in map(header_key, LABEL_HEADERS)]


def _guess_image_column(dataset: Dataset) -> str:
    found = [name for name, feature in dataset.features.items() if isinstance(feature, Image)]
    found = [name for name in found or dataset.column_names if name.lower() in ("image", "img")] or found
    if len(found) != 1:
        raise InputError(
            f"Cannot tell which of the columns {quoted(found or dataset.column_names, 10)} holds the images. "
            "Choose with --image-column (image_column= in Python)."
        )
    return found[0]


def _guess_label_column(dataset: Dataset, image_column: str) -> str | None:
    features = {name: feature for name, feature in dataset.features.items() if name != image_column}
    if "label" in features:
        return "label"
    found = (
        named_label_columns(features)
        or [name for name, feature in features.items() if isinstance(feature, ClassLabel)]
        # Labels repeat; captions and file names do not.
        or [
            name
            for name, feature in features.items()
            if "string" in str(getattr(feature, "dtype", "")) and len(dataset.unique(name)) <= len(dataset) / 2
        ]
    )
    if len(found) > 1:
        raise InputError(
            f"Cannot tell which of the columns {quoted(found, 10)} holds the labels. "
            "Choose with --label-column (label_column= in Python)."
        )
    return found[0] if found else None
