"""CLIP: a causal text tower, so a token's state depends only on the tokens before it.

Prompts that begin alike therefore share the states of that beginning. They are laid out as a prefix tree in one
sequence, in which each token attends to its ancestors and has its depth as its position. Nothing is padded, and outputs
and gradients are those of the stock forward pass.
"""

import html
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from ..images.views import trim_strip
from .base import Backbone, Prompt
from .layer_outputs import outputs_of
from .open_clip import is_converted

# Attention over the tree is quadratic in its size; at this size it is a tenth of the work.
TOKENS_PER_TREE = 384


class PrefixTree:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def add(self, tokens: Prompt) -> int:
        """Insert a sequence, and return the node of its last token."""
        node = -1
        for token in tokens:
            if (node, token) not in self._children:
                self._children[node, token] = len(self.tokens)
                self.tokens.append(token)
                self.parents.append(node)
            node = self._children[node, token]
        return node

    def ancestors(self) -> Tensor:
        """[nodes, nodes]: whether the column is the row itself or comes before it."""
        visible = np.eye(len(self.tokens), dtype=bool)
        for node, parent in enumerate(self.parents):
            if parent >= 0:
                visible[node] |= visible[parent]
        return torch.from_numpy(visible)


class CLIPBackbone(Backbone):
    @property
    def embedding_size(self) -> int:
        return self.model.config.projection_dim

    @property
    def max_prompt_length(self) -> int:
        return self.model.config.text_config.max_position_embeddings - 2

    def _load_tokenizer(self, tokenizer_class: Any) -> Any:
        """`AutoTokenizer` would read the config.json of an open_clip repo, which may be timm's."""
        from transformers import CLIPTokenizer

        return super()._load_tokenizer(CLIPTokenizer if is_converted(self.model) else tokenizer_class)

    def tokenize(self, text: str) -> list[int]:
        """open_clip first straightens quotes, and mends ligatures, wide letters and HTML entities."""
        if is_converted(self.model):
            import ftfy

            text = html.unescape(html.unescape(ftfy.fix_text(text)))
        return super().tokenize(text)

    def preprocess(self, images: Sequence[Image]) -> Tensor:
        return super().preprocess([trim_strip(image) for image in images])

    def patch_embeddings(self, pixel_values: Tensor) -> Tensor:
        """In the last layer, each patch attends to itself alone."""
        vision = self.model.vision_model
        with outputs_of(vision.encoder.layers[-2:]) as states:
            whole = vision(pixel_values).pooler_output
        patches = states[0][:, 1:]
        alone = vision.encoder.layers[-1](patches.flatten(0, 1)[:, None], None).reshape(patches.shape)
        return self.model.visual_projection(torch.cat([whole[:, None], vision.post_layernorm(alone)], dim=1))

    def _framed(self, prompt: Prompt) -> list[int]:
        """With start and end tokens, cut at the first end token, where the stock model pools."""
        end = self.tokenizer.eos_token_id
        tokens = [*prompt, end]
        return [self.tokenizer.bos_token_id, *tokens[: tokens.index(end) + 1]]

    def _chunks(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Sequence[Prompt], int]]:
        start, tree = 0, PrefixTree()
        for stop, prompt in enumerate(prompts, 1):
            tree.add(self._framed(prompt))
            if len(tree.tokens) >= TOKENS_PER_TREE or stop == len(prompts):
                yield prompts[start:stop], len(tree.tokens)
                start, tree = stop, PrefixTree()

    def _encode(self, prompts: Sequence[Prompt]) -> Tensor:
        tree, text = PrefixTree(), self.model.text_model
        ends = [tree.add(self._framed(prompt)) for prompt in prompts]
        visible = tree.ancestors().to(self.device)
        tokens, depths = torch.tensor([tree.tokens], device=self.device), visible.sum(-1) - 1
        states = text.embeddings.token_embedding(tokens) + text.embeddings.position_embedding(depths)
        # Additive, because eager attention silently misreads a boolean mask.
        mask = states.new_zeros(visible.shape).masked_fill(~visible, -torch.inf)[None, None]
        states = text.encoder(inputs_embeds=states, attention_mask=mask).last_hidden_state
        return self.model.text_projection(text.final_layer_norm(states[0, ends]))
