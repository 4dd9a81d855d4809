"""One adapter's head, and the prompts that it is made from."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..backbones.base import TEMPLATE, Backbone
from ..backbones.feature_maps import FeatureBackbone
from ..backbones.features import FeatureExtractor
from ..backbones.loading import HUB_OPTIONS, open_feature_backbone, same_weights
from ..detection.owner import HeadOwner
from ..errors import InputError
from .config import IDLikeConfig
from .corrections import Corrections
from .head import IDLikeHead
from .tuner import SoftTokenEmbedding, class_prompt, initial_tokens, prompt_tokens


class IDLikeHeadOwner(HeadOwner[IDLikeHead]):
    """The prompts are encoded once, and again when their learned tokens have changed."""

    def __init__(self, config: IDLikeConfig, backbone: Backbone, token_layer: SoftTokenEmbedding) -> None:
        super().__init__()
        self.config, self.backbone, self.token_layer = config, backbone, token_layer
        self._encoded_tokens: Tensor | None = None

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

    def embed_names(self, texts: list[str], shared: bool = False) -> tuple[Tensor, Tensor]:
        """In the usual template, and that averaged with the bare names, which rejects look-alikes better."""
        templated = self.backbone.embed_names(texts, TEMPLATE, shared)
        return templated, normalize(templated + self.backbone.embed_names(texts, "{}", shared), dim=-1)

    def encode_prompts(self, dtype: torch.dtype = torch.float32, shared: bool = False) -> Tensor:
        """[K + C, D] through the text tower."""
        embeddings = self.backbone.embed_prompts(self.prompts, dtype, shared)
        # A process without a prompt of its own must still take part in the backward pass.
        return embeddings + 0 * self.token_layer.learned_tokens().sum() if shared else embeddings

    @torch.no_grad()
    def start_ood_prompts(self, words: list[str]) -> None:
        """Set each OOD prompt's own token to a word's mean token, unless it has been trained or set already."""
        tokens = self.token_layer.get_parameter(f"idlike_ood_words.{self.token_layer.active_adapters[0]}")
        if words and torch.equal(tokens.cpu(), initial_tokens(self.config, self.backbone)["idlike_ood_words"]):
            for token, word in zip(tokens, words, strict=False):
                token[:] = self.backbone.token_table[self.backbone.tokenize_continuation(word)].mean(0)

    def check_can_add(self, texts: list[str]) -> None:
        if texts and not self.backbone.has_text_tower:
            raise InputError("A new class or word needs the text tower. Load the model without inference_only=True.")
        if texts:
            self.backbone.warn_if_unreadable(texts)
        for text in texts:
            class_prompt(self.prompts[0][: self.config.num_context_tokens], text, self.backbone)

    @torch.no_grad()
    def encode_new_prompts(self, texts: list[str], context_rows: list[int]) -> Tensor:
        """[len(texts), D]: each class's text after the learned context of one of the present classes."""
        contexts = [self.prompts[row][: self.config.num_context_tokens] for row in context_rows]
        prompts = [class_prompt(context, text, self.backbone) for context, text in zip(contexts, texts, strict=True)]
        return self.backbone.embed_prompts(prompts).cpu()

    def change_classes(self, config: IDLikeConfig, context_rows: list[int], head: IDLikeHead) -> None:
        """Take the classes of `config`, each with the learned context of one of the present classes."""
        adapter_name = self.token_layer.active_adapters[0]
        if config.class_specific_context:
            contexts = self.token_layer.get_submodule("idlike_id_context")
            old = contexts.get_parameter(adapter_name)
            setattr(contexts, adapter_name, torch.nn.Parameter(old.detach()[context_rows], old.requires_grad))
        self.config.class_names, self.config.readable_names = config.class_names, config.readable_names
        vars(self).pop("prompts", None)
        self.restore(head, adapter_name)

    def restore(self, head: IDLikeHead, adapter_name: str) -> None:
        """Take a head whose prompts are those of the adapter's tokens as they are now."""
        self.replace(head)
        self._encoded_tokens = self.token_layer.learned_tokens(adapter_name).detach()

    def _untrained(self, shared: bool) -> IDLikeHead:
        zero_shot, names = self.embed_names(self.config.class_texts, shared)
        extractor = FeatureExtractor(self.backbone, self.encoder)
        no_texts, no_photos, no_labels = names[:0], torch.zeros(0, extractor.width), torch.zeros(0, dtype=torch.long)
        return IDLikeHead(
            scale=self.backbone.scale,
            parts=extractor.columns,
            terms=None,
            zero_shot=zero_shot,
            names=names,
            blank=self.backbone.embed_blank(),
            prompts=no_texts,
            mined=no_texts,
            negatives=no_texts,
            shots=no_photos,
            shot_labels=no_labels,
            outliers=no_photos,
            held_out=no_photos,
            held_out_labels=no_labels,
            corrections=Corrections.none(names.shape[1]),
        )

    def _in_step(self, head: IDLikeHead, shared: bool) -> IDLikeHead:
        if self.token_layer.disable_adapters:
            raise InputError("The adapter is disabled. Leave disable_adapter() to predict, calibrate or save.")
        tokens = self.token_layer.learned_tokens()
        if self._encoded_tokens is None or not torch.equal(tokens, self._encoded_tokens.to(tokens)):
            head = head.changed(prompts=self.encode_prompts(shared=shared).cpu())
            self._encoded_tokens = tokens
        return head
