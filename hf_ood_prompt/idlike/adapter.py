"""One PEFT adapter: it supplies the few-shot fit with the embeddings of names and learned prompts."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..backbones.base import TEMPLATE, Backbone
from ..backbones.feature_maps import FeatureBackbone
from ..backbones.features import FeatureExtractor
from ..backbones.loading import HUB_OPTIONS, open_feature_backbone, same_weights
from ..detection.policy import ThresholdPolicy
from ..errors import InputError
from ..fewshot.adapter import Adapter
from ..fewshot.examples import Examples
from ..fewshot.fit import Fitted, fit_head
from ..fewshot.head import FewShotHead
from ..fewshot.support import Words
from .config import IDLikeConfig
from .tuner import SoftTokenEmbedding, class_prompt, initial_tokens, prompt_tokens


class IDLikeAdapter(Adapter):
    def __init__(self, config: IDLikeConfig, backbone: Backbone, token_layer: SoftTokenEmbedding) -> None:
        self.config = config
        self.backbone = backbone
        self.token_layer = token_layer
        self._head_tokens: Tensor | None = None
        """The learned tokens that the head was fitted with."""
        self.stamps: dict[Path, str | None] = {}
        """Of the folders that this adapter was read from."""

    @property
    def extractor(self) -> FeatureExtractor:
        """For a new training. A trained model goes on with the `parts` that it has."""
        return FeatureExtractor(self.backbone, self.encoder, with_regions=not self.prompts_decide_alone)

    @property
    def parts(self) -> dict[str, tuple[int, int]]:
        return self.head.parts if self.head else self.extractor.columns

    @property
    def class_texts(self) -> dict[str, str]:
        return dict(zip(self.config.class_names, self.config.class_texts, strict=True))

    @property
    def readable_names(self) -> Mapping[str, str]:
        return self.config.readable_names

    @property
    def prompts_decide_alone(self) -> bool:
        return self.config.method.decides_alone

    @cached_property
    def prompts(self) -> list[list[int]]:
        return prompt_tokens(self.config, self.backbone)

    @cached_property
    def encoder(self) -> FeatureBackbone | None:
        """The second image encoder. On first use, the config records which weights those are."""
        config, backbone = self.config, self.backbone
        if config.encoder is None:
            return None
        options = {name: value for name, value in backbone.hub_options.items() if name in HUB_OPTIONS}
        encoder = open_feature_backbone(
            config.encoder, revision=config.encoder_revision, device="cpu", dtype=backbone.asked_dtype, **options
        )
        if not same_weights(config.encoder_signature, encoder):
            raise InputError(f"The weights of the encoder {config.encoder!r} are not those this model was trained on.")
        config.encoder, config.encoder_signature = encoder.name, encoder.signature()
        config.encoder_revision = encoder.hub_options.get("revision")
        return encoder

    def embed_names(self, texts: list[str], distributed: bool = False) -> tuple[Tensor, Tensor]:
        """In the usual template, and that averaged with the bare names, which rejects look-alikes better."""
        templated = self.backbone.embed_names(texts, TEMPLATE, distributed)
        return templated, normalize(templated + self.backbone.embed_names(texts, "{}", distributed), dim=-1)

    def encode_prompts(self, dtype: torch.dtype = torch.float32, distributed: bool = False) -> Tensor:
        """[K + C, D] through the text tower."""
        embeddings = self.backbone.embed_prompts(self.prompts, dtype, distributed)
        # A process without a prompt of its own must still take part in the backward pass.
        return embeddings + 0 * self.token_layer.learned_tokens().sum() if distributed else embeddings

    @torch.no_grad()
    def seed_prompts(self, seed: int) -> None:
        """Draw the random tokens anew, unless the config has a seed of its own, or they have been trained or set."""
        if self.config.init_seed is not None:
            return
        name, start = self.token_layer.active_adapters[0], initial_tokens(self.config, self.backbone)
        own = {kind: self.token_layer.get_parameter(f"{kind}.{name}") for kind in start}
        if all(torch.equal(own[kind].cpu(), tokens) for kind, tokens in start.items()):
            self.config.init_seed = int(seed)
            for kind, tokens in initial_tokens(self.config, self.backbone).items():
                own[kind].copy_(tokens)

    @torch.no_grad()
    def start_ood_prompts(self, words: list[str]) -> None:
        """Set each OOD prompt's own token to a word's mean token, unless it has been trained or set already."""
        tokens = self.token_layer.get_parameter(f"idlike_ood_words.{self.token_layer.active_adapters[0]}")
        if words and torch.equal(tokens.cpu(), initial_tokens(self.config, self.backbone)["idlike_ood_words"]):
            for token, word in zip(tokens, words, strict=False):
                token[:] = self.backbone.token_table[self.backbone.tokenize_continuation(word)].mean(0)

    def check_texts(self, class_texts: Sequence[str], words: Sequence[str]) -> None:
        if (class_texts or words) and not self.backbone.has_text_tower:
            raise InputError("A new class or word needs the text tower. Load the model without inference_only=True.")
        if class_texts:
            self.backbone.warn_if_unreadable(class_texts)
        for text in class_texts:
            class_prompt(self._context(0), text, self.backbone)

    def _context(self, row: int) -> list[int]:
        return self.prompts[row][: self.config.num_context_tokens]

    @torch.no_grad()
    def embed_classes(self, texts: list[str], like: list[int | None]) -> tuple[Tensor, Tensor, Tensor, list[int]]:
        zero_shot, names = self.embed_names(texts)
        closest = (names @ self.fitted("A new class").examples.names.T).argmax(-1).tolist()
        rows = [other if own is None else own for own, other in zip(like, closest, strict=True)]
        prompts = [class_prompt(self._context(row), text, self.backbone) for row, text in zip(rows, texts, strict=True)]
        return zero_shot, names, self.backbone.embed_prompts(prompts).cpu(), rows

    def set_classes(self, fitted: Fitted, readable_names: Mapping[str, str], context_rows: list[int]) -> None:
        adapter_name = self.token_layer.active_adapters[0]
        if self.config.class_specific_context:
            contexts = self.token_layer.get_submodule("idlike_id_context")
            old = contexts.get_parameter(adapter_name)
            setattr(contexts, adapter_name, torch.nn.Parameter(old.detach()[context_rows], old.requires_grad))
        self.config.class_names = list(fitted.head.classes)
        self.config.readable_names = dict(readable_names)
        vars(self).pop("prompts", None)
        self.take_with_prompts(fitted)

    def restore(self, head: FewShotHead, examples: Examples | None, adapter_name: str) -> None:
        """Take a saved head, whose prompts are those of the adapter's tokens as they are now."""
        self.head = head
        self.examples = examples
        self.validation = None
        self._head_tokens = self.token_layer.learned_tokens(adapter_name).detach()

    @torch.no_grad()
    def starting_examples(self, needed_by: str, distributed: bool = False) -> Examples:
        """The model's own; or if it is new, its classes' names alone."""
        if self.head:
            return self.fitted(needed_by).examples
        zero_shot, names = self.embed_names(self.config.class_texts, distributed)
        return Examples(
            scale=self.backbone.scale,
            parts=self.parts,
            terms=None,
            null_prompt=self.backbone.embed_null_prompt(),
            classes=tuple(self.config.class_names),
            zero_shot=zero_shot,
            names=names,
            prompts=names[:0],
            method=self.config.method,
            negatives=Words((), names[:0]),
            candidates=Words((), names[:0]),
        )

    def current_head(self, distributed: bool = False) -> FewShotHead:
        if self.token_layer.disable_adapters:
            raise InputError("The adapter is disabled. Leave disable_adapter() to predict, calibrate or save.")
        if self.head and not self._tokens_have_changed():
            return self.head
        examples = self.starting_examples("Deciding with other prompts", distributed)
        policy = self.head.policy if self.head else ThresholdPolicy()
        fitted = fit_head(self.with_prompts(examples, distributed), policy, self.last_fit)
        self.take_with_prompts(fitted)
        return fitted.head

    @property
    def last_fit(self) -> Fitted | None:
        return Fitted(self.head, self.examples) if self.head and self.examples else None

    @torch.no_grad()
    def with_prompts(self, examples: Examples, distributed: bool = False) -> Examples:
        """With the embeddings of the learned prompts as they now are."""
        if self.last_fit and not self._tokens_have_changed():
            return examples.changed(prompts=self.last_fit.examples.prompts)
        return examples.changed(prompts=self.encode_prompts(distributed=distributed).cpu())

    def take_with_prompts(self, fitted: Fitted) -> None:
        """Take a fit that was made with the learned prompts as they now are."""
        self.take(fitted)
        self._head_tokens = self.token_layer.learned_tokens().detach()

    def _tokens_have_changed(self) -> bool:
        tokens = self.token_layer.learned_tokens()
        return self._head_tokens is None or not torch.equal(tokens, self._head_tokens.to(tokens))
