"""A frozen linear layer with its activation, on a CPU.

In float32, torch's own product is the fastest, and the weights are used where they lie. In bfloat16, oneDNN is faster:
it fuses the activation, and keeps the weights in its own layout. Its operators are not public, so they are tried first.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, linear

# Packing the weights takes as long as it saves on about this many tokens, which are those of 20 photos.
ROWS_BEFORE_PACKING = 4000
# The activations take several passes over their input, so they work on pieces that stay in the CPU's cache.
NUMBERS_A_THREAD = 2**16
# Several times what rounding to bfloat16 does to a number near 1.
ROUNDING = 0.03
GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


def _tanh_gelu(x: Tensor) -> None:
    """x (1 + tanh u) / 2 is x sigmoid(2u), and torch's sigmoid is several times faster than its tanh."""
    gate = torch.addcmul(x.new_tensor(GELU_SLOPE), x, x, value=0.044715 * GELU_SLOPE)
    x.mul_(gate.mul_(x).sigmoid_())


def _quick_gelu(x: Tensor) -> None:
    x.mul_((1.702 * x).sigmoid_())


def _exact_gelu(x: Tensor) -> None:
    x.copy_(gelu(x))


# By their names in transformers. Each works in place.
ACTIVATIONS = {"gelu_pytorch_tanh": _tanh_gelu, "quick_gelu": _quick_gelu, "gelu": _exact_gelu}
FUSED: dict[str | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "gelu_pytorch_tanh": ("gelu", [], "tanh"),
    "gelu": ("gelu", [], "none"),
}


class Linear:
    def __init__(self, weight: Tensor, bias: Tensor | None, activation: str | None = None) -> None:
        self.weight = weight
        self.bias = bias
        self.activation = activation

    def __call__(self, x: Tensor) -> Tensor:
        """[rows, inputs] -> [rows, outputs], in the weights' dtype."""
        return self._activated(linear(x.to(self.weight.dtype), self.weight, self.bias))

    def _activated(self, x: Tensor) -> Tensor:
        if self.activation is None:
            return x
        if x.dtype != torch.float32 and self.activation == "gelu_pytorch_tanh":
            return gelu(x, approximate="tanh")  # In half precision, each of several passes would round.
        for piece in x.view(-1).split(NUMBERS_A_THREAD * torch.get_num_threads()):
            ACTIVATIONS[self.activation](piece)
        return x


class PackedLinear(Linear):
    """Through oneDNN. The weights are packed once enough rows have passed for that to pay."""

    rows_seen = 0

    def __call__(self, x: Tensor) -> Tensor:
        onednn: Any = torch.ops.mkldnn
        weight = self.weight
        if self.rows_seen >= ROWS_BEFORE_PACKING and not weight.is_mkldnn:
            weight = self.weight = onednn._reorder_linear_weight(weight, len(x))
        self.rows_seen += len(x)
        fused = FUSED.get(self.activation, FUSED[None])
        output = onednn._linear_pointwise(x.to(weight.dtype).contiguous(), weight, self.bias, *fused)
        return output if self.activation in FUSED else self._activated(output)


@cache
def can_pack(dtype: torch.dtype) -> bool:
    """Whether oneDNN's operators exist here, and give what the plain product gives."""
    generator = torch.Generator().manual_seed(0)
    # No two numbers or sides are alike, so that a wrong layout shows.
    x = torch.randn(37, 72, generator=generator).to(dtype)
    weight = (torch.randn(88, 72, generator=generator) / 8).to(dtype)
    bias = torch.randn(88, generator=generator).to(dtype)
    cases = [(None, None), *((bias, activation) for activation in FUSED)]
    try:
        return all(_matches_plain(x, weight, *case) for case in cases)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _matches_plain(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> bool:
    """Before packing, after it, and on fewer rows than the weights were packed for."""
    expected = Linear(weight.float(), None if bias is None else bias.float(), activation)(x)
    layer = PackedLinear(weight, bias, activation)
    outputs = [layer(x)]
    layer.rows_seen = ROWS_BEFORE_PACKING
    outputs += [layer(x), torch.cat([layer(x[:1]), layer(x[1:])])]
    return all(torch.allclose(each.float(), expected, rtol=ROUNDING, atol=ROUNDING) for each in outputs)


def fastest_linear(dtype: torch.dtype) -> type[Linear]:
    return PackedLinear if dtype != torch.float32 and can_pack(dtype) else Linear
