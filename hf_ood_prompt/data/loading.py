"""`load_images`: a folder, a table of files or a Hub data set, as one kind of `datasets.Dataset`."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import datasets
import pyarrow as pa
from datasets.exceptions import DatasetNotFoundError

from ..errors import InputError, check_choice, did_you_mean, quoted
from ..images.archives import is_archive
from ..images.decoding import has_image_header
from ..images.files import as_folder, images_in_folder, subfolders
from ..text import HubId
from .columns import standard_columns
from .folders import SPLIT_NAMES, scan_class_folders
from .label_table import read_label_table
from .labels import check_characters, merge_spellings
from .rows import plain_dataset

_HUB_PREFIX = "hf://datasets/"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_SPLIT_CHOICES = {"test": ("test", "validation", "valid", "val")}

Data: TypeAlias = str | os.PathLike | datasets.Dataset | datasets.DatasetDict | Iterable[Any]


def load_images(
    data: Data,
    *,
    split: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    labelled: bool = True,
    revision: str | None = None,
    token: str | bool | None = None,
    default_split: str = "train",
    root: str | os.PathLike | None = None,
) -> datasets.Dataset:
    """Load photos as a data set with an "image" column and a ClassLabel "label" with sorted names.

    Args:
        data: A folder of class folders, a zip or tar archive of one, a CSV of file and label, an image list, a Parquet
            file, a Hub id or a loaded data set. A flat folder, or a data set without labels, gives "image" alone. A
            streamed or transformed data set, or any iterable of rows, is read once into a temporary file.
        split: A subfolder, a value in the CSV's "split" column, or a split of the data set.
        image_column: The column of images or file names, where it cannot be guessed.
        label_column: The column of labels, where it cannot be guessed.
        labelled: False takes every image whatever the layout, and gives "image" alone.
        revision: A branch, tag or commit on the Hub.
        token: A Hub token, for private data.
        default_split: The split of a data set to take when `split` is None. "test" falls back on "validation".
        root: The folder that the paths in an image list or a CSV start from. By default that file's own folder.

    Returns:
        A data set whose files have not been read yet.

    Raises:
        InputError: The data is missing, or its layout is unclear. The message says how to choose.
    """
    if not isinstance(data, str | os.PathLike) or is_hub_id(data):
        loaded, name = open_split(data, split, default_split, revision, token)
        dataset = standard_columns(loaded, image_column, label_column, labelled)
    else:
        path = as_folder(given := existing(data))
        if path.is_dir():
            path = path if split is None else split_folder(path, split)
            columns = {"image_column": image_column, "label_column": label_column}
            dataset = _from_files(
                *(scan_class_folders(path, **columns) if labelled else (images_in_folder(path), None))
            )
        elif path.suffix.lower() == ".parquet":
            dataset = standard_columns(plain_dataset(read_parquet(path)), image_column, label_column, labelled)
        elif has_image_header(path):
            raise InputError(f"{str(path)!r} is one image. Give a folder of images, or a CSV of file and label.")
        else:
            files, labels = read_label_table(
                path, split=split, image_column=image_column, label_column=label_column, labelled=labelled, root=root
            )
            dataset = _from_files(files, labels)
        name = "/".join(filter(None, (given.name, split))) if is_archive(given) else short_name(path)
    dataset.info.dataset_name = name
    return dataset


def open_split(
    data: Any, split: str | None, default_split: str, revision: str | None, token: str | bool | None
) -> tuple[datasets.Dataset, str | None]:
    """One split of a loaded data set or of one on the Hub, and its name."""
    if isinstance(data, str):
        name = data.removeprefix(_HUB_PREFIX)
        return plain_dataset(_pick_split(_download(name, revision, token), split, default_split)), HubId(name)
    loaded = plain_dataset(_pick_split(data, split, default_split))
    return loaded, loaded.info.dataset_name


def is_hub_id(data: str | os.PathLike) -> bool:
    """A missing path under a folder that exists is a typing slip, and no reason to ask the Hub."""
    if not isinstance(data, str):
        return False
    return data.startswith(_HUB_PREFIX) or bool(_HUB_ID.fullmatch(data) and not os.path.isdir(data.split("/")[0]))


def existing(data: str | os.PathLike) -> Path:
    path = Path(os.path.expanduser(data))
    if os.fspath(data) and os.path.exists(path):
        return path
    beside = os.listdir(path.parent) if os.path.isdir(path.parent) and os.access(path.parent, os.R_OK) else []
    hub = _HUB_PREFIX + data if isinstance(data, str) and _HUB_ID.fullmatch(data) else "owner/name"
    raise InputError(
        f"There is no folder or file {os.fspath(data)!r}.{did_you_mean(path.name, beside)} "
        f"For a data set on the Hub, write {hub!r}."
    )


def split_folder(root: Path, split: str) -> Path:
    if os.path.isdir(root / split):
        return root / split
    names = [folder.name for folder in subfolders(root)]
    raise InputError(
        f"{str(root)!r} has no folder for the split {split!r}.{did_you_mean(split, names)} "
        f"It holds {quoted(names) or 'no folders'}. Choose one, or leave out the split."
    )


def short_name(path: Path) -> str:
    """A name fit for a public model card: it tells nothing of where the photos are kept."""
    path = Path(os.path.abspath(path))
    says_little = path.stem.lower() in SPLIT_NAMES or not path.is_dir()
    return f"{path.parent.name}/{path.name}".lstrip("/") if says_little and path.parent != Path.home() else path.name


def file_column(files: list[Path]) -> pa.Array:
    try:
        return datasets.Image().cast_storage(pa.array([str(file.absolute()) for file in files], pa.string()))
    except UnicodeEncodeError as error:
        raise InputError(f"The name {error.object!r} is not valid UTF-8. Rename it.") from error


def _from_files(files: list[Path], labels: list[str] | None) -> datasets.Dataset:
    """Built by hand, since `imagefolder` guesses splits from names and silently drops photos."""
    features, columns = datasets.Features({"image": datasets.Image()}), {"image": file_column(files)}
    if labels is not None:
        check_characters(set(labels))
        classes = merge_spellings(labels)
        labels = [classes[label] for label in labels]
        features["label"] = datasets.ClassLabel(names=sorted(set(labels)))
        ids = {name: index for index, name in enumerate(features["label"].names)}
        columns["label"] = pa.array([ids[label] for label in labels], pa.int64())
    return datasets.Dataset(pa.table(columns), info=datasets.DatasetInfo(features=features))


def read_parquet(path: Path) -> datasets.Dataset:
    try:
        return datasets.Dataset.from_parquet(glob.escape(str(path.absolute())))
    except Exception as error:
        raise InputError(f"Cannot read {str(path)!r} as Parquet: {error.__cause__ or error}") from error


def _download(repo: str, revision: str | None, token: str | bool | None) -> datasets.DatasetDict:
    """`datasets` refuses loading scripts, so no code from the repository runs."""
    not_local = f"{repo!r} is not a folder here, and"
    try:
        return datasets.load_dataset(repo, revision=revision, token=token)
    except DatasetNotFoundError as error:
        raise InputError(
            f"{not_local} on the Hub it is missing or private: {error} "
            "Check the spelling; for a private or gated data set, log in with `hf auth login`."
        ) from error
    except ConnectionError as error:
        raise InputError(
            f"{not_local} the Hub is out of reach: {error}. "
            "Check the path, or the network and the settings HF_ENDPOINT and HF_HUB_OFFLINE."
        ) from error
    except Exception as error:  # Faults of the transport, the files and the card share no base class.
        raise InputError(f"{not_local} loading it from the Hub failed: {error.__cause__ or error}") from error


def _pick_split(loaded: Any, split: str | None, default_split: str) -> Any:
    if not isinstance(loaded, datasets.DatasetDict | datasets.IterableDatasetDict):
        return loaded
    names = [str(name) for name in loaded]
    if split is not None:
        check_choice("split", split, names)
        return loaded[split]
    choices = names if len(names) == 1 else _SPLIT_CHOICES.get(default_split, (default_split,))
    for name in choices:
        if name in names:
            return loaded[name]
    raise InputError(
        f"The data set has no {default_split!r} split, only {quoted(names)}. Choose with --split (split= in Python)."
    )
