"""Setting a trained detector's thresholds on new photos."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import Tensor

from ..data.labels import label_ids, own_spelling
from ..data.unknown import class_or_unknown, split_unknown
from ..detection.certificate import Certificate
from ..detection.head import Predicted
from ..detection.memory import Memory
from ..embedding.copies import Identities, check_photos, originals, sketches_of
from ..embedding.embedder import ImageEmbedder, Subset
from ..embedding.image_set import ImageSet, opened_table, with_labels, with_unknown_apart
from ..errors import InputError, quoted, warn
from ..images.decoding import ImageSource, source_path
from ..images.sources import image_sources
from ..text import percent
from .answers import is_sheet, read_answers


@dataclass
class NewPhotos:
    """Photos that may set a threshold: none was trained on, and none is a copy of another."""

    sources: Sequence[ImageSource]
    features: Tensor
    digests: list[str]
    sketches: np.ndarray
    rows: np.ndarray
    """Among those that were given."""

    @classmethod
    def among(
        cls, photos: ImageSet, memory: Memory, embedder: ImageEmbedder, misled: str = "the threshold"
    ) -> "NewPhotos":
        features, sketches = photos.features(embedder), sketches_of(photos.sources)
        identities = Identities(photos.digests, memory.head.embeddings(features), sketches)
        is_new = ~memory.recognised(identities).trained_on
        if seen := int((~is_new).sum()):
            warn(f"{seen} of these photos were trained on, and are left out: they would mislead {misled}.")
        rows = np.flatnonzero(is_new & (originals(sketches) == np.arange(len(sketches))))
        if copies := int(is_new.sum()) - len(rows):
            warn(f"{copies} of these photos are copies of others, and count only once.")
        return cls(
            Subset(photos.sources, rows), features[rows], [photos.digests[row] for row in rows], sketches[rows], rows
        )


@dataclass(frozen=True)
class Sifted:
    """What `known_photos` gave. It takes these as they are, so that a large set is gone through once."""

    images: Any
    labelled: Any = None
    """The same rows with their labels, where they came with any."""

    def labels_of(self, readable: ImageSet, new: NewPhotos, class_names: Sequence[str]) -> np.ndarray:
        """By the labels, or else by each file's folder. -1 stands for a photo that names no class of the model."""
        if self.labelled is not None:
            try:
                table = with_labels(self.labelled)
                if "label" in getattr(table, "column_names", ()):
                    return label_ids(table, class_names)[cast(Subset, readable.sources).rows][new.rows]
            except InputError:  # Calibrating needs no labels, so they may be anything.
                return np.full(len(new.rows), -1)
        folders = [Path(source_path(source) or "").parent.name for source in new.sources]
        ids = {name: index for index, name in enumerate(class_names)}
        found = {name: ids.get(own_spelling(name, class_names), -1) for name in set(folders) if name.strip()}
        return np.array([found.get(name, -1) for name in folders])


def known_photos(images: Any, class_names: Sequence[str]) -> Sifted:
    """Without those whose label or class folder is `unknown`. A list is taken as it is."""
    if isinstance(images, Sifted):
        return images
    if isinstance(images, list | tuple):
        return Sifted(images, images if images and isinstance(images[0], Mapping) else None)
    known, unknown = split_unknown(opened_table(images), class_names)
    if unknown is not None:
        warn(f"Left out {len(unknown)} photos that are labelled as being of no class. See --unknown.")
    sources = image_sources(known)
    columns = getattr(known, "column_names", None) or ()
    whole = Sifted(
        known.select_columns("image") if "image" in columns else sources, known if "label" in columns else None
    )
    files = list(map(source_path, sources))
    paths = [Path(file).absolute().parent for file in files if file]
    if not paths or len(paths) < len(files) or len({path.anchor for path in paths}) > 1:
        return whole
    depth = len(Path(os.path.commonpath(paths)).parts)
    folders = ["".join(path.parts[depth : depth + 1]) for path in paths]
    rejects = {name for name in set(folders) if name.strip() and class_or_unknown(name, class_names) is None}
    rows = [row for row, name in enumerate(folders) if name not in rejects]
    if len(rows) in (0, len(folders)):
        return whole
    warn(f"Left out {len(folders) - len(rows)} photos in {quoted(rejects)}, which are of no class. See --unknown.")
    return Sifted([sources[row] for row in rows])


def labelled_sample(images: Any, unknown: Any, class_names: Sequence[str], skip_unreadable: bool) -> ImageSet:
    """Known and unknown photos as one set, in which the unknown ones have the label -1."""
    if is_sheet(images):
        answers = read_answers(images, class_names, whole=True)
        named = [own_spelling(name, class_names) if name else None for _, name in answers]
        if strangers := sorted({name for name in named if name and name not in class_names}):
            warn(f"The model has no class {quoted(strangers)}, so those photos count as unknown.")
        sources: list[ImageSource] = [file for file, _ in answers]
        labels = [class_names.index(name) if name in class_names else -1 for name in named]
    else:
        if isinstance(images, Mapping) and not hasattr(images, "column_names"):
            images = [{"image": image, "label": name} for name, own in images.items() for image in image_sources(own)]
        known, others = with_unknown_apart(images, {}, class_names)
        if "label" not in getattr(known, "column_names", ()):
            raise InputError("To certify a precision, the known photos need labels: one folder a class, or a sheet.")
        rejects = [image for each in others.values() for image in image_sources(each)]
        sources, labels = [*image_sources(known), *rejects], [*label_ids(known, class_names), *[-1] * len(rejects)]
    sources += [] if unknown is None else image_sources(opened_table(unknown))
    readable = check_photos(sources, range(len(sources)), skip_unreadable)
    every = np.array(labels + [-1] * (len(sources) - len(labels)), np.int64)
    return ImageSet("labelled photos", readable, every[readable.rows], len(sources) - len(readable))


def certificate_for(
    memory: Memory, score: str, predicted: Predicted, labels: np.ndarray, precision: float, share: float | None
) -> Certificate:
    from .certifying import RISK, certify, mixed  # which imports scipy.stats

    rows = mixed(labels < 0, share)
    cut = memory.head.thresholds[score].value
    if share is None and not (labels < 0).any():
        warn(
            "None of these photos is unknown, so the precision holds only where no unknown photo comes. See --unknown."
        )
    if share is not None and len(rows) < 0.9 * len(labels):
        scarce = "unknown" if (labels < 0).mean() < share else "known"
        warn(
            f"Only {len(rows)} of these {len(labels)} photos are used, so that {percent(share)}% of them are unknown. "
            f"To use more, add {scarce} photos."
        )
    guesses, confidences, values = (each.numpy()[rows] for each in predicted)
    # The rule is fixed before these photos are seen.
    typical, spread = memory.known_scores(score)
    rule = Certificate(float(str(precision)), RISK, 0.0, typical - spread, spread, 0, float((labels[rows] < 0).mean()))
    sureness = np.array(list(map(rule.sureness, confidences.tolist(), values.tolist())))
    return certify(rule, sureness, guesses == labels[rows], values < cut)
