"""The vision tower of CLIP and SigLIP on plain torch, for a CPU and without gradients.

It gives what transformers gives, up to rounding, and leaves out the work that no output depends on.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention

from .linear import Linear, fastest_linear

TOWER_DTYPES = (torch.float32, torch.bfloat16)


@dataclass(frozen=True)
class Architecture:
    """With the names of a vision config in transformers."""

    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    image_size: int
    patch_size: int
    hidden_act: str
    layer_norm_eps: float


class TowerOutput(NamedTuple):
    pooled: Tensor  # [N, D], not normalised
    middle: Tensor  # [N, tokens, width], after the first of `tapped_depths`
    upper: Tensor  # the same after the second


def tapped_depths(layers: int) -> tuple[int, int]:
    """Halfway up, and two thirds of the way, where a patch says most about what lies under it."""
    return (layers + 1) // 2, max(1, 2 * layers // 3)


class _Parts:
    """Makes layers from float32 weights, by their names within the vision model."""

    def __init__(self, weights: Mapping[str, Tensor], architecture: Architecture, dtype: torch.dtype) -> None:
        self.weights = {name.removeprefix("vision_model."): each.detach() for name, each in weights.items()}
        self.architecture = architecture
        self.dtype = dtype

    def linear(self, *names: str, activation: str | None = None) -> Linear:
        """Several layers become one, whose outputs lie side by side."""
        weight = self._joined([f"{name}.weight" for name in names]).flatten(1)
        has_bias = f"{names[0]}.bias" in self.weights
        bias = self._joined([f"{name}.bias" for name in names]) if has_bias else None
        return fastest_linear(self.dtype)(weight, bias, activation)

    def _joined(self, names: list[str]) -> Tensor:
        tensors = [self.weights[name].to(self.dtype) for name in names]
        return torch.cat(tensors) if len(tensors) > 1 else tensors[0]


class _Norm:
    def __init__(self, parts: _Parts, name: str) -> None:
        self.weight = parts.weights[f"{name}.weight"]
        self.bias = parts.weights[f"{name}.bias"]
        self.epsilon = parts.architecture.layer_norm_eps

    def __call__(self, x: Tensor) -> Tensor:
        return torch.layer_norm(x, x.shape[-1:], self.weight, self.bias, self.epsilon)


class _FeedForward:
    def __init__(self, parts: _Parts, norm: str, name: str) -> None:
        self.norm = _Norm(parts, norm)
        self.widen = parts.linear(f"{name}.fc1", activation=parts.architecture.hidden_act)
        self.narrow = parts.linear(f"{name}.fc2")

    def add_to(self, rows: Tensor) -> Tensor:
        """In place."""
        return rows.add_(self.narrow(self.widen(self.norm(rows))))


class _Layer:
    def __init__(self, parts: _Parts, name: str) -> None:
        self.heads = parts.architecture.num_attention_heads
        self.norm = _Norm(parts, f"{name}.layer_norm1")
        names = [f"{name}.self_attn.{letter}_proj" for letter in "qkv"]
        # Joining them takes a copy, which is worth it only where they are copied anyway, to be cast.
        is_cast = parts.dtype != torch.float32
        self.projections = [parts.linear(*names)] if is_cast else [parts.linear(each) for each in names]
        self.output = parts.linear(f"{name}.self_attn.out_proj")
        self.feed_forward = _FeedForward(parts, f"{name}.layer_norm2", f"{name}.mlp")

    def __call__(self, states: Tensor, kept: int | None = None) -> Tensor:
        """[N, tokens, width] -> the same, or only the first `kept` tokens. The states stay in float32."""
        count, tokens, width = states.shape
        normed = self.norm(states).flatten(0, 1)
        projected = [part for project in self.projections for part in project(normed).split(width, dim=1)]
        query, key, value = (part.view(count, tokens, self.heads, -1).transpose(1, 2) for part in projected)
        attended = scaled_dot_product_attention(query[:, :, :kept], key, value)
        change = self.output(attended.transpose(1, 2).reshape(-1, width))
        rows = states[:, :kept].reshape(-1, width) + change
        return self.feed_forward.add_to(rows).view(count, -1, width)


class _AttentionPooling:
    """SigLIP's head. Its one query is fixed, so no token needs a key or a value of its own.

    For each attention head, q · (K x) is (q K) · x, and the weighted mean of V x is V times that of x.
    """

    def __init__(self, parts: _Parts) -> None:
        heads, width = parts.architecture.num_attention_heads, parts.architecture.hidden_size
        to_query, to_key, to_value = parts.weights["head.attention.in_proj_weight"].chunk(3)
        query_bias, _, self.value_bias = parts.weights["head.attention.in_proj_bias"].chunk(3)
        query = linear(parts.weights["head.probe"], to_query, query_bias).view(heads, 1, -1)
        self.directions = (query @ to_key.view(heads, -1, width))[:, 0] / query.shape[-1] ** 0.5
        self.to_value = to_value.view(heads, -1, width)
        self.output = parts.linear("head.attention.out_proj")
        self.feed_forward = _FeedForward(parts, "head.layernorm", "head.mlp")

    def __call__(self, states: Tensor) -> Tensor:
        means = (self.directions @ states.mT).softmax(-1) @ states
        values = torch.einsum("nhw,hvw->nhv", means, self.to_value).flatten(1) + self.value_bias
        return self.feed_forward.add_to(self.output(values).float())


class VisionTower:
    """`weights` are float32, with their names in a `CLIPModel` or a `SiglipModel`. Products run in `dtype`."""

    @torch.autocast("cpu", enabled=False)
    def __init__(self, weights: Mapping[str, Tensor], architecture: Architecture, dtype: torch.dtype) -> None:
        parts = _Parts(weights, architecture, dtype)
        self.patch_size = architecture.patch_size
        self.embed_patches = parts.linear("embeddings.patch_embedding")
        self.positions = parts.weights["embeddings.position_embedding.weight"]
        self.layers = [_Layer(parts, f"encoder.layers.{index}") for index in range(architecture.num_hidden_layers)]
        self.last_norm = _Norm(parts, "post_layernorm")
        self.class_token = parts.weights.get("embeddings.class_embedding")
        if self.class_token is None:
            self.pool = _AttentionPooling(parts)
        else:
            self.first_norm = _Norm(parts, "pre_layrnorm")
            self.project = parts.linear("visual_projection")

    @torch.autocast("cpu", enabled=False)
    def __call__(self, pixel_values: Tensor) -> TowerOutput:
        """[N, 3, side, side]"""
        depths = tapped_depths(len(self.layers))
        states = self._tokens(pixel_values)
        tapped = {}
        for depth, layer in enumerate(self.layers, 1):
            # Of its last layer, CLIP reads only the class token.
            needs_one = self.class_token is not None and depth == len(self.layers) and depth not in depths
            states = layer(states, kept=1 if needs_one else None)
            if depth in depths:
                tapped[depth] = states
        if self.class_token is None:
            pooled = self.pool(self.last_norm(states))
        else:
            pooled = self.project(self.last_norm(states[:, 0]))
        return TowerOutput(pooled, tapped[depths[0]], tapped[depths[1]])

    def _tokens(self, pixel_values: Tensor) -> Tensor:
        count, size = len(pixel_values), self.patch_size
        patches = pixel_values.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 1, 4, 5)
        tokens = self.embed_patches(patches.flatten(3).flatten(0, 2)).float().unflatten(0, (count, -1))
        if self.class_token is None:
            return tokens + self.positions
        tokens = torch.cat([self.class_token.expand(count, 1, -1), tokens], dim=1)
        return self.first_norm(tokens + self.positions)
