"""Random models and photos of realistic sizes, and the plain implementation that speed is measured against."""

import string
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize
from transformers import CLIPConfig, CLIPImageProcessorPil, CLIPModel, CLIPTokenizer

from hf_ood_prompt.backbones.precision import best_device
from hf_ood_prompt.idlike.losses import diversity_loss, in_loss, out_loss
from hf_ood_prompt.images.views import cut_view, draw_views

LETTERS = string.ascii_lowercase
WORDS = [first + second for first in LETTERS for second in LETTERS]


def class_names(count: int) -> list[str]:
    """Two tokens each, as is typical of real names. Neighbours differ in the first, so that prompts share no more."""
    return [f"{WORDS[index % len(WORDS)]} {LETTERS[index // len(WORDS)]}" for index in range(count)]


def random_clip() -> tuple[CLIPModel, dict[str, Any]]:
    """ViT-B/16, with a tokenizer of one- and two-letter words and its image processor."""
    tokens = [f"{letter}{end}" for letter in LETTERS + "." for end in ("", "</w>")] + [f"{word}</w>" for word in WORDS]
    merges = [(word[0], f"{word[1]}</w>") for word in WORDS]
    vocabulary = {token: index for index, token in enumerate(tokens)} | {
        "<|startoftext|>": 49406,
        "<|endoftext|>": 49407,
    }
    torch.manual_seed(0)
    model = CLIPModel(CLIPConfig(vision_config={"patch_size": 16})).eval().to(best_device())
    return model, {
        "tokenizer": CLIPTokenizer(vocab=vocabulary, merges=merges),
        "image_processor": CLIPImageProcessorPil(),
    }


def write_photos(folder: Path, names: list[str], each: int, seed: int = 0) -> Path:
    """500x375 JPEGs, the usual size in ImageNet."""
    rng = np.random.default_rng(seed)
    for name in names:
        (folder / name).mkdir(parents=True)
        for index in range(each):
            pixels = rng.integers(0, 256, (48, 64, 3), dtype=np.uint8)
            Image.fromarray(pixels).resize((500, 375)).save(folder / name / f"{index}.jpg", quality=90)
    return folder


class AuthorsManner:
    """float32, every prompt at 77 tokens, text weights not frozen, two text passes a step, crops mined each step."""

    def __init__(self, names: list[str], ood_prompts: int) -> None:
        self.clip, companions = random_clip()
        self.processor, self.classes = companions["image_processor"], len(names)
        texts = ["x " * 16 + f"{name}." for name in [*names, *["x"] * ood_prompts]]
        self.ids = companions["tokenizer"](texts, padding="max_length", max_length=77, return_tensors="pt")["input_ids"]
        self.ids = self.ids.to(self.clip.device)
        self.contexts = torch.nn.Parameter(0.02 * torch.randn(2, 16, 512, device=self.clip.device))
        self.words = torch.nn.Parameter(0.02 * torch.randn(ood_prompts, 512, device=self.clip.device))
        self.optimizer = torch.optim.AdamW([self.contexts, self.words])
        self.clip.text_model.embeddings.token_embedding.register_forward_hook(self._insert_learned_tokens)

    def _insert_learned_tokens(self, _module: Any, _ids: Any, tokens: torch.Tensor) -> torch.Tensor:
        tokens = tokens.detach().clone()
        tokens[: self.classes, 1:17], tokens[self.classes :, 1:17] = self.contexts
        tokens[self.classes :, 17] = self.words
        return tokens

    @torch.no_grad()
    def mine(self, image: Image.Image) -> None:
        crops = [cut_view(image, view, 224) for view in draw_views(image, 256, seed=0)]
        pixels = self.processor(crops, return_tensors="pt")["pixel_values"].to(self.clip.device)
        self.crops = normalize(self.clip.get_image_features(pixel_values=pixels).pooler_output, dim=-1)

    def text_step(self) -> None:
        """Each pass has its own backward pass, which halves the memory at the same cost."""
        for is_id in (True, False):
            prompts = normalize(self.clip.get_text_features(input_ids=self.ids).pooler_output, dim=-1)
            logits = 100 * (self.crops[:32] if is_id else self.crops[-32:]) @ prompts.T
            if is_id:
                in_loss(logits, torch.zeros(32, dtype=torch.long, device=logits.device)).backward()
            else:
                (0.3 * out_loss(logits, self.classes, "eq5") + 0.2 * diversity_loss(prompts[self.classes :])).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
