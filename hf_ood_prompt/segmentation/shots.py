"""Choosing the support photos."""

import numpy as np

from ..errors import InputError, quoted, warn
from .photos import MaskedPhotos


def choose_support(photos: MaskedPhotos, novel: dict[str, int], shots: int, seed: int) -> list[int]:
    """For each class (a name and its id), `shots` rows among the half of its photos that show it largest."""
    if absent := [name for name, value in novel.items() if not photos.pixel_counts[:, value].any()]:
        raise InputError(
            f"The novel class {quoted(absent)} is absent from the support: no mask of {photos.name!r} holds the value "
            f"{photos.legend.stored[novel[absent[0]]]}. Add photos that show it, or check the list of classes."
        )
    chosen: set[int] = set()
    for name, value in novel.items():
        areas = photos.pixel_counts[:, value] / photos.pixel_counts.sum(1).clip(min=1)
        # Ties go by content, so that renaming files changes nothing.
        showing = sorted(np.flatnonzero(areas).tolist(), key=lambda row: (-areas[row], photos.digests[row]))
        if len(showing) < shots:
            warn(f"Only {len(showing)} photo(s) show {name!r}, fewer than the {shots} shots. All are used.")
        visible = showing[: max(shots, (len(showing) + 1) // 2)]
        rng = np.random.default_rng([seed, *name.encode(errors="replace")])
        chosen.update(rng.permutation(visible)[:shots].tolist())
    return sorted(chosen, key=lambda row: photos.digests[row])
