"""What adaptation trains. The base network stays as it is, and so remains the teacher."""

import torch
from torch import Tensor, nn

from .config import SegmenterConfig
from .decoder import Attention, Decoder, Scene, dot_with_map
from .resampling import resized

SEMANTIC_SCALE = 10.0


class NovelHead(nn.Module):
    """All prompts, the shared novel-to-base attention, and the residual head.

    paper:    logit_n = (MLP(V_n) + W_n) . F
    default:  logit_n = (b + g_n (MLP(V_n) - b) + W_n) . F + 10 (U_n . S + u_n)

    b is the background's vector, and S the semantic map. With g and W at zero, a novel class starts as that part of
    the background which looks like its support, and so takes nothing from the base classes.
    """

    def __init__(self, config: SegmenterConfig, semantic_channels: int) -> None:
        super().__init__()
        self.base, novel, width = len(config.base) + 1, len(config.added), config.width
        self.prompts, self.positions = (nn.Parameter(torch.zeros(self.base + novel, width)) for _ in range(2))
        self.residual = nn.Parameter(torch.zeros(novel, width))
        self.to_base = Attention(width, config.heads) if config.novel_to_base else None
        self.gates, self.semantic = None, None
        if config.recipe == "default":
            self.gates, self.semantic = nn.Parameter(torch.zeros(novel, 1)), nn.Linear(semantic_channels, novel)

    @torch.no_grad()
    def start_from(self, decoder: Decoder, pixel_means: Tensor, semantic_means: Tensor) -> None:
        """The means are those under each novel class's masks."""
        prototypes = nn.functional.normalize(pixel_means)
        self.prompts.copy_(torch.cat([decoder.prompts, prototypes]))
        self.positions[: self.base] = decoder.positions
        if self.semantic is None:
            self.residual.copy_(prototypes)
        else:
            self.semantic.weight.copy_(nn.functional.normalize(semantic_means))
            self.semantic.bias.copy_(-semantic_means.norm(dim=1))  # the class's mean cosine

    def _attend_to_base(self, prompts: Tensor) -> Tensor:
        if self.to_base is None:
            return prompts
        base, novel = prompts[:, : self.base], prompts[:, self.base :]
        memory = self.to_base.memory(base, self.positions[: self.base])
        return torch.cat([base, self.to_base(novel, self.positions[self.base :], memory)], 1)

    def forward(self, decoder: Decoder, scene: Scene) -> Tensor:
        """[N, base classes + 1 + novel classes, H, W]"""
        vectors = decoder.class_vectors(scene, self.prompts, self.positions, self._attend_to_base)
        base, novel = vectors[:, : self.base], vectors[:, self.base :]
        if self.gates is not None:
            novel = base[:, -1:] + self.gates * (novel - base[:, -1:])
        logits = dot_with_map(torch.cat([base, novel + self.residual], 1), scene.maps.pixels)
        if self.semantic is None:
            return logits
        likeness = self.semantic(scene.maps.semantic.movedim(1, -1)).movedim(-1, 1)
        likeness = SEMANTIC_SCALE * resized(likeness, logits.shape[-2:])
        return torch.cat([logits[:, : self.base], logits[:, self.base :] + likeness], 1)
