"""SigLIP: a bidirectional text tower that attends to its padding and pools the last position.

Trimming or masking the padding changes the embedding, so every prompt costs the full length.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .base import Backbone, Prompt

TOKENS_PER_CHUNK = 1024


class SiglipBackbone(Backbone):
    @property
    def embedding_size(self) -> int:
        return self.model.config.vision_config.hidden_size

    @property
    def _length(self) -> int:
        return self.model.config.text_config.max_position_embeddings

    @property
    def max_prompt_length(self) -> int:
        return self._length - 1

    def tokenize(self, text: str) -> list[int]:
        """SigLIP 2 was trained on lower case too, but its checkpoints name a tokenizer that keeps capitals."""
        return super().tokenize(text.lower())

    def patch_embeddings(self, pixel_values: Tensor) -> Tensor:
        """The pooling head attends to each patch alone."""
        output = self.model.vision_model(pixel_values)
        patches = output.last_hidden_state
        alone = self.model.vision_model.head(patches.flatten(0, 1)[:, None]).reshape(patches.shape)
        return torch.cat([output.pooler_output[:, None], alone], dim=1)

    def _chunks(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Sequence[Prompt], int]]:
        size = max(1, TOKENS_PER_CHUNK // self._length)
        for start in range(0, len(prompts), size):
            chunk = prompts[start : start + size]
            yield chunk, len(chunk) * self._length

    def _encode(self, prompts: Sequence[Prompt]) -> Tensor:
        end, pad = self.tokenizer.eos_token_id, self.tokenizer.pad_token_id
        rows = [[*prompt, end] + [pad] * (self.max_prompt_length - len(prompt)) for prompt in prompts]
        return self.model.get_text_features(input_ids=torch.tensor(rows, device=self.device)).pooler_output
