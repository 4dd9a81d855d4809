"""Photos with their masks, from `images/` and `masks/` folders or from a data set."""

import os
import unicodedata
from pathlib import Path

import datasets
import pyarrow as pa

from ..data import loading
from ..data.folders import SPLIT_NAMES
from ..errors import InputError, check_choice, quoted, warn
from ..images.files import as_folder, images_in_folder, subfolders

_FOLDERS = ("images", "masks")
_VOC_FOLDERS = {"jpegimages": "images", "segmentationclass": "masks"}
_COLUMNS = {
    "image": ("image", "img", "pixel_values"),
    "mask": ("mask", "segmentation", "segmentation_mask", "annotation", "label"),
}


def load_masked_images(
    data: loading.Data,
    *,
    split: str | None = None,
    image_column: str | None = None,
    mask_column: str | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    default_split: str = "train",
) -> datasets.Dataset:
    """Load photos and their masks.

    Args:
        data: A folder with `images/` and `masks/`, whose files have the same names up to the extension; a Parquet file;
            a Hub id; or a loaded data set.
        split: A subfolder, or a split of the data set.
        image_column: Where it cannot be guessed.
        mask_column: The same.
        revision: A branch, tag or commit on the Hub.
        token: A Hub token.
        default_split: The split of a data set to take when `split` is None.

    Returns:
        A data set with the columns "image" and "mask".

    Raises:
        InputError: A photo has no mask, or the layout is unclear.
    """
    if not isinstance(data, str | os.PathLike) or loading.is_hub_id(data):
        loaded, name = loading.open_split(data, split, default_split, revision, token)
    elif (path := loading.existing(data)).suffix.lower() == ".parquet":
        loaded, name = loading.read_parquet(path), loading.short_name(path)
    else:
        loaded, name = _from_folder(as_folder(path), split, default_split)
    chosen = [_column(loaded, "image", image_column), _column(loaded, "mask", mask_column)]
    if chosen[0] == chosen[1]:
        raise InputError(f"The column {chosen[0]!r} cannot hold both the photos and the masks.")
    dataset = loaded.select_columns(chosen).with_format(None)
    dataset = dataset.rename_columns({old: new for old, new in zip(chosen, _COLUMNS, strict=True) if old != new})
    dataset.info.dataset_name = name
    return dataset


def _column(dataset: datasets.Dataset, role: str, given: str | None) -> str:
    if given:
        check_choice(f"{role} column", given, dataset.column_names)
        return given
    for wanted in _COLUMNS[role]:
        for name, feature in dataset.features.items():
            if name.lower() == wanted and not isinstance(feature, datasets.ClassLabel):
                return name
    raise InputError(
        f"Cannot tell which of the columns {quoted(dataset.column_names, 10)} holds the {role}s. "
        f"Choose with --{role}-column ({role}_column= in Python)."
    )


def _from_folder(root: Path, split: str | None, default_split: str) -> tuple[datasets.Dataset, str]:
    """The split's folder may be above images/ and masks/, or within each."""
    if split is not None and not set(_FOLDERS) <= _inside(root).keys():
        root, split = loading.split_folder(root, split), None
    inside = _inside(root)
    if missing := [name for name in _FOLDERS if name not in inside]:
        splits = sorted(inside.keys() & SPLIT_NAMES, key=lambda name: (name != default_split, name == "train", name))
        mend = f"It holds splits: give one, such as {str(inside[splits[0]])!r}." if splits else "Put both side by side."
        raise InputError(f"{str(root)!r} needs the folders images/ and masks/, and lacks {quoted(missing)}. {mend}")
    folders = [inside[name] if split is None else loading.split_folder(inside[name], split) for name in _FOLDERS]
    if len(splits := sorted(_inside(folders[0]).keys() & SPLIT_NAMES)) > 1:
        raise InputError(
            f"{str(folders[0])!r} holds the splits {quoted(splits)}. Choose with --split (split= in Python)."
        )
    columns = dict(zip(_COLUMNS, map(loading.file_column, _pair_files(root, *folders)), strict=True))
    info = datasets.DatasetInfo(features=datasets.Features({name: datasets.Image() for name in columns}))
    return datasets.Dataset(pa.table(columns), info=info), loading.short_name(root / (split or ""))


def _inside(folder: Path) -> dict[str, Path]:
    return {_VOC_FOLDERS.get(each.name.lower(), each.name.lower()): each for each in subfolders(folder)}


def _pair_files(root: Path, image_folder: Path, mask_folder: Path) -> tuple[list[Path], list[Path]]:
    images, masks = _by_stem(image_folder), _by_stem(mask_folder)
    if unmasked := [stem for stem in images if stem not in masks]:
        alike = [masks[stem].name for stem in masks if stem.startswith(unmasked[0]) and stem not in images]
        raise InputError(
            f"The mask is missing for {quoted([str(images[stem].relative_to(root)) for stem in unmasked])} in "
            f"{str(root)!r}. Give each photo a mask of the same name, such as {unmasked[0] + '.png'!r}"
            f"{f' in place of {alike[0]!r}' if alike else ''}, or take the photo out."
        )
    if unused := [str(path.relative_to(root)) for stem, path in masks.items() if stem not in images]:
        warn(f"Left out {len(unused):,} mask(s) without a photo of the same name: {quoted(unused)}.")
    return list(images.values()), [masks[stem] for stem in images]


def _by_stem(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in images_in_folder(folder):
        stem = unicodedata.normalize("NFC", path.relative_to(folder).with_suffix("").as_posix())
        if found.setdefault(stem, path) != path:
            raise InputError(
                f"{str(found[stem])!r} and {str(path)!r} differ only in their extension, so photos and masks cannot be "
                "paired. Rename or remove one."
            )
    return found
