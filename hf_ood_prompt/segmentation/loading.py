"""Photos with their masks, from folders, a labelling tool's export or a data set."""

import os
import unicodedata
from pathlib import Path

import datasets
import pyarrow as pa

from ..data import loading
from ..data.folders import SPLIT_NAMES
from ..errors import InputError, check_choice, quoted, warn
from ..images.files import as_folder, images_in_folder, iter_image_paths, subfolders
from .exports import refuse_outlines, usual_split, voc_split

_FOLDERS = ("images", "masks")
# Where LabelMe writes SegmentationClassPNG, SegmentationClass holds arrays. It sorts later, and so wins.
_VOC_FOLDERS = {"jpegimages": "images", "segmentationclass": "masks", "segmentationclasspng": "masks"}
_MASK_ENDING = "_mask"
_COLUMNS = {
    "image": ("image", "img", "pixel_values"),
    "mask": ("mask", "segmentation", "segmentation_mask", "annotation", "label"),
}
_Files = dict[str, Path]  # by their path within a folder, less the extension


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
        data: A folder with `images/` and `masks/`, whose files have the same names up to the extension; a mask export
            of Roboflow, CVAT or Pascal VOC; a Parquet file; a Hub id; or a loaded data set.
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
    inside = _inside(root)
    if not set(_FOLDERS) <= inside.keys():
        if split is not None:
            root = loading.split_folder(root, split)
        elif usual := usual_split(
            [name for name in inside if (inside[name] / "_classes.csv").is_file()], default_split
        ):
            root = inside[usual]  # of Roboflow's export
        split = None
    if set(_FOLDERS) <= _inside(root).keys():
        images, masks, split = _in_two_folders(root, split, default_split)
    else:
        images, masks = _side_by_side(root, default_split)
    columns = dict(zip(_COLUMNS, map(loading.file_column, _pair_files(root, images, masks)), strict=True))
    info = datasets.DatasetInfo(features=datasets.Features({name: datasets.Image() for name in columns}))
    return datasets.Dataset(pa.table(columns), info=info), loading.short_name(root / (split or ""))


def _in_two_folders(root: Path, split: str | None, default_split: str) -> tuple[_Files, _Files, str | None]:
    """The photos, the masks, and the split that they are."""
    inside = _inside(root)
    folders = [inside[name] for name in _FOLDERS]
    if not next(iter_image_paths([inside["masks"]]), None):
        refuse_outlines(root)
    if listed := voc_split(root, split, default_split):
        name, stems = listed
        images, masks = map(_by_stem, folders)
        if lost := [stem for stem in stems if stem not in images]:
            raise InputError(
                f"The split {name!r} of {str(root)!r} lists {quoted(lost)}, for which there is no photo. "
                "Add the photos, or take the lines out of its file in ImageSets/Segmentation."
            )
        return {stem: images[stem] for stem in stems}, {stem: masks[stem] for stem in stems if stem in masks}, name
    if split is not None:
        folders = [loading.split_folder(folder, split) for folder in folders]
    if len(splits := sorted(_inside(folders[0]).keys() & SPLIT_NAMES)) > 1:
        raise InputError(
            f"{str(folders[0])!r} holds the splits {quoted(splits)}. Choose with --split (split= in Python)."
        )
    return _by_stem(folders[0]), _by_stem(folders[1]), split


def _side_by_side(root: Path, default_split: str) -> tuple[_Files, _Files]:
    """a.jpg and a_mask.png, as Roboflow exports them."""
    inside = _inside(root)
    splits = sorted(inside.keys() & SPLIT_NAMES, key=lambda name: (name != default_split, name == "train", name))
    if not splits and _holds_masks(root):
        files = _by_stem(root)
        masks = {stem.removesuffix(_MASK_ENDING): file for stem, file in files.items() if stem.endswith(_MASK_ENDING)}
        images = {stem: file for stem, file in files.items() if not stem.endswith(_MASK_ENDING)}
        if images:
            return images, masks
    if not any("masks" in _inside(folder) or _holds_masks(folder) for folder in (root, *inside.values())):
        refuse_outlines(root)
    missing = [name for name in _FOLDERS if name not in inside]
    mend = "Put both side by side, or put a_mask.png beside each photo a.jpg."
    if splits:
        mend = f"It holds splits: give one, such as {str(inside[splits[0]])!r}."
    raise InputError(f"{str(root)!r} needs the folders images/ and masks/, and lacks {quoted(missing)}. {mend}")


def _holds_masks(folder: Path) -> bool:
    return any(folder.glob(f"*{_MASK_ENDING}.*"))


def _inside(folder: Path) -> dict[str, Path]:
    return {_VOC_FOLDERS.get(each.name.lower(), each.name.lower()): each for each in subfolders(folder)}


def _pair_files(root: Path, images: _Files, masks: _Files) -> tuple[list[Path], list[Path]]:
    ending = "" if set(images.values()).isdisjoint(root.iterdir()) else _MASK_ENDING
    if unmasked := [stem for stem in images if stem not in masks]:
        alike = [masks[stem].name for stem in masks if stem.startswith(unmasked[0]) and stem not in images]
        raise InputError(
            f"The mask is missing for {quoted([str(images[stem].relative_to(root)) for stem in unmasked])} in "
            f"{str(root)!r}. Give each photo a mask of its name, such as {unmasked[0] + ending + '.png'!r}"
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
