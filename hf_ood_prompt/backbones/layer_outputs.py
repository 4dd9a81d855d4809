"""What a model's inner layers give. transformers' `output_hidden_states` leaves hooks that cannot be pickled."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor, nn

_wanted: ContextVar[tuple[list[nn.Module], list[Tensor]] | None] = ContextVar("wanted", default=None)


def _record(layer: nn.Module, inputs: Any, output: Tensor) -> None:
    if (wanted := _wanted.get()) and layer in wanted[0]:
        wanted[1].append(output)


def is_recorder(hook: Any) -> bool:
    return hook is _record


@contextmanager
def outputs_of(layers: Iterable[nn.Module]) -> Iterator[list[Tensor]]:
    """A list that a forward pass within the block fills, in the order in which the layers run."""
    layers, outputs = list(layers), list[Tensor]()
    for layer in layers:
        if _record not in layer._forward_hooks.values():
            layer.register_forward_hook(_record)
    token = _wanted.set((layers, outputs))
    try:
        yield outputs
    finally:
        _wanted.reset(token)
