"""What the methods need from a frozen image-text model."""

import copy
import hashlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.utils.checkpoint import checkpoint

from ..distributed import join_rows, own_share
from ..errors import InputError, quoted, warn
from ..progress import progress_bar
from .frozen import FrozenModel, signature_of, stamp_of
from .layer_outputs import outputs_of
from .pooling import pooling_matrix
from .precision import autocast
from .stock import is_stock
from .tower import TOWER_DTYPES, Architecture, TowerOutput, VisionTower, tapped_depths

TEMPLATE = "a photo of a {}."
Prompt = Sequence[int]
"""Token ids, without start, end or padding tokens. A negative id selects a learned token."""

# Activations take about 0.4 MB a token in base-sized text towers. Past this many, they are recomputed instead of kept.
MANY_PROMPTS = 50
TOKENS_KEPT_FOR_BACKWARD = 3072
# An image's regions are the cells of a grid with this many a side, each with up to this many numbers.
GRID, MOST_REGION_SIZE = 7, 192
# The standard deviation of the weights around the centre, where the picture runs from -1 to 1.
CENTRE_WIDTH = 0.2


def centre_weights(side: int, width: float = CENTRE_WIDTH) -> Tensor:
    """[side * side], which sum to 1."""
    line = (2 * torch.arange(side) + 1) / side - 1
    return (-(line[:, None] ** 2 + line**2).flatten() / (2 * width**2)).softmax(0)


class Backbone(FrozenModel):
    """An image-text model. All embeddings come back as float32 rows of unit length."""

    def __init__(self, model: Any, *, tokenizer: Any = None, **options: Any) -> None:
        super().__init__(model, **options)
        self.has_text_tower = True
        if tokenizer is not None:
            self.tokenizer = tokenizer

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own tower, since packed weights cannot be copied."""
        return {name: value for name, value in vars(self).items() if name != "_tower"}

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return self._load_tokenizer(AutoTokenizer)

    def _load_tokenizer(self, tokenizer_class: Any) -> Any:
        def knows_words(tokenizer: Any) -> bool:
            """Where the files are missing, transformers builds a tokenizer that knows none."""
            return len(tokenizer) > len(tokenizer.all_special_ids)

        tokenizer = self._load_companion(tokenizer_class, "tokenizer", knows_words)
        if not knows_words(tokenizer):
            raise InputError(f"The backbone {self.name!r} has no tokenizer files. Save its processor beside it.")
        return tokenizer

    @property
    def can_tokenize(self) -> bool:
        return "tokenizer" in vars(self) or bool(self.name)

    @property
    def scale(self) -> float:
        """The factor from cosines to logits."""
        return float(self.model.logit_scale.detach().float().exp())

    @property
    def architecture(self) -> Architecture:
        vision = self.model.config.vision_config
        return Architecture(*(getattr(vision, field.name) for field in fields(Architecture)))

    @property
    def image_size(self) -> int:
        return self.architecture.image_size

    @property
    @abstractmethod
    def embedding_size(self) -> int: ...

    @property
    def middle_size(self) -> int:
        return self.architecture.hidden_size

    @property
    def region_size(self) -> int:
        return min(self.middle_size, MOST_REGION_SIZE)

    @property
    def token_table(self) -> Tensor:
        """[vocabulary, width]"""
        return self.model.text_model.embeddings.token_embedding.weight

    @property
    def token_std(self) -> float:
        """The spread of real words' embeddings, which sets the scale for learned ones: families differ tenfold."""
        return float(self.token_table[:4096].detach().float().std())

    @property
    @abstractmethod
    def max_prompt_length(self) -> int: ...

    def signature(self) -> list[float]:
        if self.has_text_tower:
            self._signature = signature_of(p for name, p in self.model.named_parameters() if "token_embed" not in name)
        return self._signature + self._changes

    def _image_weights(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.model.named_parameters() if name.startswith(("vision_model", "visual"))}

    def image_fingerprint(self) -> str:
        """A hash of all that decides an image's embedding: weights, architecture, preprocessing and dtype."""
        weights = self._hash_of(list(self._image_weights().values()))
        vision = self.model.config.vision_config
        architecture = (vision.hidden_act, vision.num_attention_heads, vision.layer_norm_eps)
        settings = f"{weights}{architecture}{self.image_processor.to_json_string()}{self.dtype}"
        return hashlib.sha256(settings.encode()).hexdigest()

    def text_fingerprint(self) -> str:
        """A hash of all that decides the embedding of given token ids, learned ones aside."""
        named = self.model.named_parameters()
        layers = [p for name, p in named if name.startswith("text_") and "token_embedding" not in name]
        text = self.model.config.text_config
        architecture = (text.hidden_act, text.num_attention_heads, text.layer_norm_eps, self.tokenizer.all_special_ids)
        return f"{self._hash_of([self.token_table, *layers], 'text')}{architecture}"

    def preprocess(self, images: Sequence[Image]) -> Tensor:
        """[N, 3, H, W]"""
        pixels = self.image_processor(list(images), return_tensors="pt")["pixel_values"]
        if pixels.shape[-2:] != (self.image_size, self.image_size):
            raise InputError(
                f"The image processor of {self.name!r} gives {tuple(pixels.shape[-2:])} pixels, and its model takes "
                f"{self.image_size} a side. Use the processor that was published with the model."
            )
        return pixels

    def preprocessing_settings(self) -> dict[str, Any]:
        """What `preprocess` does, for programs without transformers. `resample` is Pillow's number for the filter."""
        processor = self.image_processor
        normalizes = processor.do_normalize

        def sizes(step: str, name: str) -> dict[str, int] | None:
            return dict(getattr(processor, name)) if getattr(processor, step, False) else None

        return {
            "resize": sizes("do_resize", "size"),
            "resample": int(processor.resample),
            "center_crop": sizes("do_center_crop", "crop_size"),
            "rescale": processor.rescale_factor if processor.do_rescale else 1.0,
            "mean": list(processor.image_mean) if normalizes else [0.0] * 3,
            "std": list(processor.image_std) if normalizes else [1.0] * 3,
        }

    def embed_pixels(self, pixel_values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """[N, 3, H, W] -> [N, D]. Differentiable; `dtype` defaults to the fastest safe one."""
        return self.pixel_features(pixel_values, dtype)[:, : self.embedding_size]

    def pixel_features(self, pixel_values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """From one pass: the embedding, the mean patch token halfway up, that mean near the centre, and the regions.

        The last layer keeps what captions speak of. Halfway up, texture and colour are still there.
        """
        output = self._run_tower(pixel_values, dtype or self.dtype)
        side = self.image_size // self.architecture.patch_size

        def patches(tokens: Tensor) -> Tensor:
            """Standardised, since a few are far longer than the rest. CLIP has a class token too."""
            return torch.layer_norm(tokens[:, -(side**2) :].float(), tokens.shape[-1:])

        with autocast(self.device, torch.float32):
            middle = patches(output.middle)
            means = output.pooled.float(), middle.mean(1), centre_weights(side).to(middle.device) @ middle
            parts = [normalize(part, dim=-1) for part in means]
            return torch.cat([*parts, self._regions(patches(output.upper), side)], dim=1)

    def _run_tower(self, pixel_values: Tensor, dtype: torch.dtype) -> TowerOutput:
        pixel_values = pixel_values.to(self.device, self.model.logit_scale.dtype)
        if self._suits_own_tower(pixel_values, dtype):
            return self._tower_in(dtype)(pixel_values)
        model = self.model if dtype == torch.float32 or torch.is_grad_enabled() else self._with_cast_weights(dtype)
        layers = model.vision_model.encoder.layers
        tapped = (layers[depth - 1] for depth in tapped_depths(len(layers)))
        with autocast(self.device, dtype), outputs_of(tapped) as states:
            output = model.get_image_features(pixel_values=pixel_values)
        return TowerOutput(output.pooler_output, states[0], states[-1])

    def _suits_own_tower(self, pixel_values: Tensor, dtype: torch.dtype) -> bool:
        """Gradients, accelerators and exports go through transformers."""
        if torch.is_grad_enabled() or torch.compiler.is_compiling() or torch.jit.is_tracing():
            return False
        if self.device.type != "cpu" or dtype not in TOWER_DTYPES:
            return False
        is_usual_input = len(pixel_values) > 0 and pixel_values.shape[1:] == (3, self.image_size, self.image_size)
        return is_usual_input and is_stock(self.model)

    def _tower_in(self, dtype: torch.dtype) -> VisionTower:
        """Made anew when the weights have changed. Only the signature shows that a LoRA was merged into them."""
        weights = self._image_weights()
        state = (dtype, self.architecture, stamp_of(weights.values()), signature_of(weights.values()))
        made_for, tower = vars(self).get("_tower", (None, None))
        if made_for != state:
            tower = VisionTower(weights, self.architecture, dtype)
            self._tower = (state, tower)
        return tower

    def _regions(self, patches: Tensor, side: int) -> Tensor:
        """[N, GRID * GRID * region_size]: the patches' mean in each cell, with its channels summed in groups.

        A model keeps these of all its photos, so they are made small, and rounded to what float16 can save.
        """
        line = pooling_matrix(side, GRID, patches.device).T
        cells = (line[:, None, :, None] * line[None, :, None, :]).reshape(GRID**2, side**2) @ patches
        cells = torch.nn.functional.pad(cells, (0, -self.middle_size % self.region_size))
        return (cells.unflatten(2, (-1, self.region_size)).sum(2) / self.middle_size**0.5).flatten(1).half().float()

    @abstractmethod
    def patch_embeddings(self, pixel_values: Tensor) -> Tensor:
        """[N, 1 + patches, D], not normalised: the image's embedding, then what each patch would give on its own."""

    def _with_cast_weights(self, dtype: torch.dtype) -> Any:
        """A twin whose vision layers are already in `dtype`. Autocast would cast frozen weights anew for each batch."""
        weights = self._image_weights()
        state = stamp_of(weights.values())
        if vars(self).get("_cast_state") != (dtype, state):
            shared: dict[int, Any] = {
                id(part): part for part in (self, self.model.text_model, *self.model.parameters())
            }
            for name, weight in weights.items():
                if isinstance(self.model.get_submodule(name.rpartition(".")[0]), nn.Linear | nn.Conv2d):
                    shared[id(weight)] = nn.Parameter(weight.detach().to(dtype), requires_grad=False)
            self._cast_state, self._cast_model = (dtype, state), copy.deepcopy(self.model, shared)
        return self._cast_model

    def tokenize(self, text: str) -> list[int]:
        if not text.strip():
            return []
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]

    def tokenize_continuation(self, text: str) -> list[int]:
        """As it reads after another word. Some tokenizers put the space between words into the later one's token."""
        return self.tokenize(f"a {text}")[len(self.tokenize("a")) :]

    def warn_if_unreadable(self, names: Sequence[str]) -> None:
        if not self.can_tokenize:
            return
        unknown = self.tokenizer.unk_token_id
        if unread := [name for name in names if unknown in (tokens := self.tokenize(name)) or not tokens]:
            warn(
                f"The text encoder cannot read {quoted(unread)}: it lacks those characters, so such a name tells "
                "it nothing. Give English words instead (for classes with --names, or readable_names= in Python)."
            )

    def check_fits(self, prompt: Prompt, name: str) -> None:
        if len(prompt) > self.max_prompt_length:
            raise InputError(
                f"{name!r} is too long for the text encoder: its prompt has {len(prompt)} tokens, and "
                f"{self.max_prompt_length} fit. Shorten it (for a class, --names gives it a shorter name)."
            )

    @torch.no_grad()
    def embed_names(self, names: Sequence[str], template: str, distributed: bool = False) -> Tensor:
        """[len(names), D] on the CPU: each name in the template's `{}`."""
        prompts = [self.tokenize(template.replace("{}", name)) for name in names]
        for prompt, name in zip(prompts, names, strict=True):
            self.check_fits(prompt, name)
        return self.embed_prompts(prompts, distributed=distributed).cpu()

    def embed_null_prompt(self) -> Tensor:
        """[D]: a prompt without content, against which a name's fit can be judged."""
        return normalize(self.embed_names(("thing", "object"), TEMPLATE).sum(0), dim=0)

    def embed_prompts(
        self, prompts: Sequence[Prompt], dtype: torch.dtype = torch.float32, distributed: bool = False
    ) -> Tensor:
        """[len(prompts), D], with exact gradients, in memory that does not grow with the number of prompts.

        With `distributed`, the processes of a distributed run each do a part.
        """
        if distributed:
            share = own_share(len(prompts))
            return join_rows(self.embed_prompts(prompts[share.start : share.stop], dtype), len(prompts))
        if not self.has_text_tower:
            raise InputError("This needs the text tower. Load the model without inference_only=True.")
        chunks = list(self._chunks(prompts))
        tokens_left = sum(tokens for _, tokens in chunks)
        features = [torch.zeros(0, self.embedding_size, device=self.device)]
        # A training step has the trainer's own bar, and a handful of names needs none.
        hidden = torch.is_grad_enabled() or len(prompts) < MANY_PROMPTS
        bar = progress_bar("Encoding text", len(prompts), "prompt", hidden)
        with autocast(self.device, dtype), bar:
            for chunk, tokens in chunks:
                # The last chunks keep their activations: the backward pass frees them before it recomputes the others.
                if torch.is_grad_enabled() and tokens_left > TOKENS_KEPT_FOR_BACKWARD:
                    features.append(checkpoint(self._encode, chunk, use_reentrant=False).float())
                else:
                    features.append(self._encode(chunk).float())
                tokens_left -= tokens
                bar.update(len(chunk))
        return normalize(torch.cat(features), dim=-1)

    @abstractmethod
    def _chunks(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Sequence[Prompt], int]]:
        """Runs of prompts to encode together, each with the number of tokens that it puts through the tower."""

    @abstractmethod
    def _encode(self, prompts: Sequence[Prompt]) -> Tensor:
        """[len(prompts), D], projected but not normalised."""

    def drop_text_tower(self) -> None:
        """Free all but the small parts that a saved adapter refers to."""
        self.signature()  # while it can still be taken
        text = self.model.text_model
        table = getattr(text.embeddings.token_embedding, "base_layer", text.embeddings.token_embedding)
        table.weight = nn.Parameter(table.weight.new_empty(0, table.embedding_dim), requires_grad=False)
        text.encoder = None
        self.has_text_tower = False
