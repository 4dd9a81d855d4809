"""A large model is shipped in float16. It is rounded when it is fitted, so that saving changes no decision."""

from dataclasses import replace
from typing import Any, TypeVar

from torch import Tensor

T = TypeVar("T")
# A smaller tensor would save less than half a megabyte.
FEWEST_NUMBERS = 2**18


def compact(tensor: Tensor) -> Tensor:
    return tensor.half().float() if tensor.numel() >= FEWEST_NUMBERS else tensor


def compact_fields(value: T) -> T:
    """Of a dataclass."""
    instance: Any = value
    return replace(instance, **{name: compact(each) for name, each in vars(value).items() if isinstance(each, Tensor)})
