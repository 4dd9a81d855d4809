"""DATA as the commands and `fit` take it. The heavy libraries are imported when something is read."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..text import FolderName
from .tables import names_a_table


def without_split(data: str, split: str | None) -> tuple[str, str | None]:
    """DATA:SPLIT as its two parts."""
    name, _, suffix = data.rpartition(":")
    if not (name and suffix.replace("-", "_").isidentifier()) or os.path.exists(data):
        return data, split
    if split not in (None, suffix):
        raise InputError(f"--split {split} contradicts {data!r}. Name the split once.")
    return name, suffix


@dataclass
class DataReader:
    image_column: str | None = None
    label_column: str | None = None
    root: str | os.PathLike[str] | None = None

    def read(self, data: Any, split: str | None = None, default_split: str = "test", labelled: bool = True) -> Any:
        from ..images.sources import image_sources
        from .loading import load_images

        if isinstance(data, str):
            data, split = without_split(data, split)
        elif isinstance(data, Mapping) and not hasattr(data, "column_names"):
            data = [(image, name) for name, images in data.items() for image in image_sources(images)]
        columns = vars(self) if labelled else vars(self) | {"label_column": None}
        return load_images(data, split=split, default_split=default_split, labelled=labelled, **columns)

    def read_with_any_labels(self, data: Any, split: str | None = None) -> Any:
        """Where labels are not needed, but would tell which photos are unknown. A folder's paths tell that too."""
        name = without_split(data, None)[0] if isinstance(data, str) else data
        if names_a_table(name) or not os.path.exists(name):
            try:
                return self.read(data, split)
            except InputError:
                if self.label_column:
                    raise
        return self.read(data, split, labelled=False)

    def read_images(self, specs: list[str], default_split: str = "train") -> list[Any]:
        """Of each DATA, which may also be a single image."""
        from ..images.decoding import has_image_header
        from ..images.sources import image_sources

        sets = ([data] if has_image_header(data) else self.read(data, None, default_split, False) for data in specs)
        return [source for images in sets for source in image_sources(images)]

    def read_classes(self, data: Any, split: str | None, default_split: str = "train") -> Any:
        photos = self.read(data, split, default_split)
        if "label" not in photos.features:
            what = repr(os.fspath(data)) if isinstance(data, str | os.PathLike) else "The data"
            raise InputError(
                f"{what} has no classes. Put the photos of each class in a folder of its own, or give a CSV of labels."
            )
        return photos

    def check_local(self, *specs: Any) -> None:
        """Whatever is on this disk, before anything is downloaded."""
        from ..images.files import iter_image_paths, no_images
        from .loading import existing, is_hub_id

        for data, _ in (without_split(spec, None) for spec in specs if spec and isinstance(spec, str)):
            if not is_hub_id(data) and (path := existing(data)).is_dir() and not next(iter_image_paths([path]), None):
                raise no_images(path)

    def read_for_trainer(
        self, data: Any, outliers: Any, eval_id: Any, eval_ood: Sequence[str] | Mapping[str, Any] | None
    ) -> dict[str, Any]:
        if eval_ood and eval_id is None:
            raise InputError("--eval-ood is measured against photos of the known classes. Give --eval-id as well.")
        self.check_local(data, outliers, eval_id)
        return {
            # A mistyped folder looks like a Hub id, so the set that is often the large download comes last.
            "eval_ood_datasets": self.read_named(eval_ood),
            "outlier_dataset": self._unlabelled(outliers, "train"),
            "eval_dataset": None if eval_id is None else self.read(eval_id),
        }

    def _unlabelled(self, data: Any, default_split: str) -> Any:
        """Images in memory, or a list of files, stay as they are."""
        return self.read(data, None, default_split, labelled=False) if isinstance(data, str | os.PathLike) else data

    def read_named(self, specs: Sequence[str] | Mapping[str, Any] | None, known: bool = False) -> dict[str, Any]:
        """OOD sets, from NAME=DATA or DATA, or by name. Sets of `known` photos keep their labels."""
        from .loading import is_hub_id

        sets = dict(specs) if isinstance(specs, Mapping) else {}
        listed = [specs] if isinstance(specs, str | os.PathLike) else specs or []
        for spec in [] if sets else map(os.fspath, listed):
            name, _, data = spec.partition("=")
            if not data or os.path.exists(spec):
                data = spec
                name = Path(spec).resolve().name
                if not is_hub_id(without_split(spec, None)[0]):
                    name = FolderName(name)
            if not name or name in sets:
                kind = "shifted" if known else "OOD"
                raise InputError(f"Each {kind} set needs a name of its own, and {spec!r} has none. Write NAME=DATA.")
            sets[name] = os.path.expanduser(data)
        self.check_local(*sets.values())
        if known:
            return {name: self.read(data) for name, data in sets.items()}
        return {name: self._unlabelled(data, "test") for name, data in sets.items()}


def read_names(file: str | os.PathLike[str] | None, photos: Any, more_classes: Sequence[str] = ()) -> dict[str, str]:
    from .imagenet import imagenet_names, means_imagenet
    from .lists import read_name_map
    from .unknown import means_unknown

    order = () if photos is None else getattr(photos, "source_label_order", photos.features["label"].names)
    if means_imagenet(file):
        return imagenet_names([name for name in dict.fromkeys([*order, *more_classes]) if not means_unknown(name)])
    return read_name_map(file, order) if file else {}
