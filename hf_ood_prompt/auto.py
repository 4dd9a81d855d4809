"""Opens a saved model of any method."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .idlike.modeling import IDLikeCLIP


def load_model(model_id: str | os.PathLike[str], **options: Any) -> "IDLikeCLIP":
    """`options` are those of `from_pretrained`."""
    from .idlike.modeling import IDLikeCLIP

    return IDLikeCLIP.from_pretrained(model_id, **options)
