"""Named sets of known photos from other conditions, as they are given."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..data.unknown import UNKNOWN_LABEL, split_unknown
from ..embedding.image_set import with_labels
from ..errors import InputError


def shifted_apart(
    shifted: Mapping[str, Any] | None, ood_images: Mapping[str, Any], class_names: Sequence[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The shifted sets and the OOD sets. Photos labelled `unknown` in a shifted set become an OOD set of their own."""
    if shifted is not None and not isinstance(shifted, Mapping):
        raise InputError('shifted takes sets by name, such as shifted={"webcam": "photos/webcam"}.')
    known = {}
    unknown = dict(ood_images)
    for name, images in (shifted or {}).items():
        known[name], others = split_unknown(with_labels(images), class_names)
        if others is not None:
            unknown[f"{UNKNOWN_LABEL} among {name}"] = others
    return known, unknown
