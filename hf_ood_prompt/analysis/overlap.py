"""Photos that are given as unknown, although one of two models has their class."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..data.labels import own_spelling
from ..embedding.image_set import ImageSet
from ..errors import InputError, quoted
from ..images.decoding import source_path


def known_among_unknown(given: Any, images: ImageSet, old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """Warnings. The set's labels and folders tell its classes; `old` and `new` are the models', spelled alike."""
    classes = list(dict.fromkeys([*old, *new]))
    held: Counter[str] = Counter()
    for name, count in (_labels(given) | _folders(images)).items():
        with suppress(InputError):  # A name that could mean two classes names neither.
            held[own_spelling(name, classes)] += count
    knowing = {
        "only the old model knows": set(old) - set(new),
        "only the new model knows": set(new) - set(old),
        "both models know": set(old) & set(new),
    }
    for who, own in knowing.items():
        if names := sorted(own & set(held)):
            yield (
                f"The unknown set {images.name!r} has {sum(held[name] for name in names):,} photos of {quoted(names)}, "
                f"which {who}. Accepting them counts as a mistake. If it is none, move them to the known photos."
            )


def _folders(images: ImageSet) -> Counter[str]:
    return Counter(Path(os.path.abspath(path)).parent.name for path in map(source_path, images.sources) if path)


def _labels(given: Any) -> Counter[str]:
    if "label" not in (getattr(given, "column_names", None) or ()):
        return Counter()
    names = dict(enumerate(getattr((given.features or {}).get("label"), "names", ())))
    labels = (label for label in given["label"] if isinstance(label, int | str))
    return Counter(str(names.get(label, label) if isinstance(label, int) else label) for label in labels)
