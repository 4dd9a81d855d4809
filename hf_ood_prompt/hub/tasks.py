"""What the server and the pipeline take from the Hub's image-classification task."""

from typing import Any

from ..errors import InputError


def check_function_to_apply(name: Any) -> None:
    if name is not None and not (isinstance(name, str) and name.lower() in ("softmax", "default")):
        raise InputError(
            f"function_to_apply cannot be {name!r}, because this model's confidences are always a softmax over its "
            "classes. Give 'softmax', or leave it out."
        )
