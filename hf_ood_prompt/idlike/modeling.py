"""The model: a frozen backbone, its learned prompts and the head that decides."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import torch
from peft import PeftModel
from torch import Tensor, nn

from ..analysis.summary import card_figures
from ..backbones.base import Backbone
from ..backbones.loading import backbone_of, check_backbone, open_backbone, saved_backbone
from ..backbones.options import BackboneOptions, LoadOptions
from ..backbones.precision import ambient_dtype, autocast
from ..data.labels import warn_of_weak_names
from ..data.unknown import means_unknown, sounds_unknown
from ..embedding.embedder import ImageEmbedder
from ..errors import InputError, check_choice, quoted, warn
from ..fewshot.detector import FewShotDetector
from ..fewshot.quality import quality_lines, quality_warnings
from ..formats.detectors import read_few_shot
from ..hub.cards import write_card
from ..hub.formats import CARD, DETECTOR
from ..hub.shareable import Shareable
from ..hub.storage import home_of, stamp_of
from ..hub.transfer import reading_model
from ..hub.weights import expects_detector
from ..images.sources import Images, image_sources
from .adapter import IDLikeAdapter
from .config import IDLikeConfig
from .files import read_config, write_adapter
from .outputs import IDLikeOutput
from .tuner import SoftTokenEmbedding

if TYPE_CHECKING:
    from .learned import LearnedPrompts


class IDLikeCLIP(FewShotDetector, Shareable, PeftModel):
    """An ID-like prompt adapter on a frozen CLIP or SigLIP. Start with `from_backbone` or `from_pretrained`."""

    def __init__(
        self, model: nn.Module, peft_config: IDLikeConfig, adapter_name: str = "default", **kwargs: Any
    ) -> None:
        super().__init__(model, peft_config, adapter_name, **kwargs)
        self._idlike_adapters: dict[str, IDLikeAdapter] = {}

    @classmethod
    def from_backbone(
        cls,
        backbone: str | os.PathLike[str] | nn.Module | None,
        config: IDLikeConfig,
        **options: Unpack[BackboneOptions],
    ) -> Self:
        """A new adapter, to train or to `update`.

        Args:
            backbone: A Hub id, a folder or a model in memory; with None, the recipe's.
            config: The classes and settings.
            **options: Those of `BackboneOptions`.

        Returns:
            An untrained model.

        Raises:
            InputError: The backbone is no CLIP or SigLIP, or a name is too long for it.
        """
        _refuse_wrapped(backbone)
        warn_of_weak_names(config.class_names, config.readable_names)
        if odd := [name for name in config.class_names if means_unknown(name) or sounds_unknown(name)]:
            warn(
                f"{quoted(odd)} is listed as a class, so its photos will be accepted under that name. To reject such "
                "photos, leave it out of the classes, and label them 'unknown'."
            )
        loaded = open_backbone(config.method.backbone if backbone is None else backbone, **options)
        loaded.warn_if_unreadable(config.class_texts)
        config = copy.deepcopy(config)
        config.base_model_name_or_path = loaded.name or None
        config.revision = loaded.hub_options.get("revision")
        model = cls(loaded.model, config)
        _ = model._adapter.prompts, model._adapter.encoder  # A name too long or a wrong encoder is refused now.
        return model.eval()

    @classmethod
    def _read_files(
        cls,
        folder: Path,
        *,
        backbone: str | os.PathLike[str] | nn.Module | None,
        inference_only: bool,
        with_examples: bool,
        encoder: str | os.PathLike[str] | None = None,
        is_trainable: bool = False,
        **options: Unpack[LoadOptions],
    ) -> Self:
        _refuse_wrapped(backbone)
        config = read_config(folder)
        config.inference_mode = True
        if encoder is not None and config.encoder:
            config.encoder, config.encoder_revision = os.fspath(encoder), None
        with saved_backbone(config, backbone, inference_only, **options) as loaded:
            model = cls(loaded.model, config)
            model.load_adapter(folder, "default", is_trainable=is_trainable, with_examples=with_examples)
            if is_trainable:
                config.inference_mode = False
                model.set_adapter("default")
            elif model._head is None:
                warn(
                    f"{str(folder)!r} is a bare adapter, such as a checkpoint, with no {DETECTOR}. "
                    "Its prompts alone give the label and the score, and it has no threshold."
                )
                model._current_head()
        return model.eval()

    @classmethod
    def from_peft(cls, model: PeftModel) -> Self:
        """A plain PEFT model as an `IDLikeCLIP`.

        Args:
            model: From `get_peft_model` or `PeftModel.from_pretrained`.

        Returns:
            A model that shares all its weights.

        Raises:
            InputError: It has no ID-like adapter.
        """
        if isinstance(model, cls):
            return model
        if not isinstance(model, PeftModel) or not isinstance(model.active_peft_config, IDLikeConfig):
            raise InputError(f"A {type(model).__name__} has no ID-like adapter. Start with IDLikeCLIP.from_backbone.")
        view = cls.__new__(cls)
        view.__dict__.update(vars(model), _idlike_adapters={})
        return view

    def load_adapter(
        self, model_id: str | os.PathLike[str], adapter_name: str, is_trainable: bool = False, **kwargs: Any
    ) -> Any:
        """Add a saved model on this backbone, with its threshold. `set_adapter(adapter_name)` switches to it.

        Args:
            model_id: A folder, or a repo on the Hub.
            adapter_name: What to call it.
            is_trainable: To train it further.
            **kwargs: PEFT's, `revision` and `with_examples`.

        Returns:
            PEFT's report on the keys.

        Raises:
            InputError: It was trained on another backbone.
        """
        with reading_model(model_id, kwargs.pop("revision", None), **kwargs) as folder:
            with_examples = kwargs.pop("with_examples", True)
            config = read_config(folder)
            check_backbone(config, self.backbone)
            present = self.peft_config.get(adapter_name)
            # PEFT would load the weights and keep the old names.
            if present and (present.class_names, present.token_shapes()) != (config.class_names, config.token_shapes()):
                raise InputError(
                    f"The adapter in {os.fspath(model_id)!r} has other classes or sizes than {adapter_name!r}. "
                    "Load it under another adapter_name."
                )
            head, examples = None, None
            if expects_detector(folder):
                size = self.backbone.embedding_size
                head, examples = read_few_shot(folder, config, config.method, size, with_examples)
            # PEFT's own check mistakes other adapters' keys for missing ones where this name is a part of theirs.
            kwargs |= {"strict_adapter_check": "ignore", "torch_device": "cpu"}
            result = super().load_adapter(str(folder), adapter_name, is_trainable=is_trainable, **kwargs)
            self._adapter_named(adapter_name).stamps[home_of(folder)] = stamp_of(folder)
        if result.unexpected_keys:
            raise InputError(f"{os.fspath(model_id)!r} has weights of another model: {quoted(result.unexpected_keys)}.")
        if head:
            self._adapter_named(adapter_name).restore(head, examples, adapter_name)
        return result

    @property
    def backbone(self) -> Backbone:
        return backbone_of(self.get_base_model())

    @property
    def class_names(self) -> list[str]:
        return self.active_peft_config.class_names

    @property
    def _token_layer(self) -> SoftTokenEmbedding:
        return self.get_base_model().get_submodule(self.base_model.targeted_module_names[0])

    @property
    def _adapter(self) -> IDLikeAdapter:
        """Of the active adapter."""
        return self._adapter_named(self.active_adapter)

    @property
    def _stamps(self) -> dict[Path, str | None]:
        return self._adapter.stamps

    def _adapter_named(self, adapter_name: str) -> IDLikeAdapter:
        own, config = self._idlike_adapters.get(adapter_name), self.peft_config[adapter_name]
        if own is None or own.config is not config:
            own = self._idlike_adapters[adapter_name] = IDLikeAdapter(config, self.backbone, self._token_layer)
        return own

    def embedder(self, *, batch_size: int | None = None, use_cache: bool = True) -> ImageEmbedder:
        """What turns images into this model's features.

        Args:
            batch_size: Images in one pass. It changes speed and memory.
            use_cache: Read and fill the embedding cache.

        Returns:
            Its `stream` and `embed` take images.
        """
        if encoder := self._adapter.encoder:
            encoder.model.to(self.backbone.device)
        return ImageEmbedder(
            self.backbone, encoder, batch_size=batch_size, use_cache=use_cache, parts=self._adapter.parts
        )

    def encode_prompts(self, dtype: torch.dtype = torch.float32, shared: bool = False) -> Tensor:
        """Run the learned prompts through the text tower.

        Args:
            dtype: Of the matrix products.
            shared: The processes of a distributed run each do a part, so all must make the call.

        Returns:
            [K + C, D], of unit length.
        """
        return self._adapter.encode_prompts(dtype, shared)

    def learned_prompts(self, train_images: Images | None = None) -> "LearnedPrompts":
        """What the last training did: each OOD prompt's nearest words and crops, and the mined crops.

        Args:
            train_images: The training photos, if they were moved or are no files. They only serve to draw the crops.

        Returns:
            A view to print, or to show in a notebook. If no prompts were learned, it says so.
        """
        from .learned import LearnedPrompts

        training = self._head.training if self._head else None
        photos = None if train_images is None else image_sources(train_images)
        return LearnedPrompts(training or {}, self.class_names, photos)

    def forward(
        self, pixel_values: Tensor | None = None, image_embeds: Tensor | None = None, shared: bool = False
    ) -> IDLikeOutput:
        """The learned prompts' logits, for training. Their argmax need not be the label of `predict`.

        With the adapter disabled, the classes get their zero-shot prompts and the OOD logits are -inf.

        Args:
            pixel_values: Preprocessed pixels [N, 3, H, W].
            image_embeds: Or unit-length embeddings [N, D].
            shared: The processes of a distributed run each do a part, so all must make the call.

        Returns:
            `logits` [N, K + C], `image_embeds` and `prompt_embeds`.
        """
        backbone, layer = self.backbone, self._token_layer
        dtype = ambient_dtype(backbone.device)
        if pixel_values is not None and image_embeds is None:
            image_embeds = backbone.embed_pixels(pixel_values, dtype)
        elif pixel_values is not None or image_embeds is None:
            raise InputError("Pass either pixel_values or image_embeds.")
        if layer.disable_adapters:
            prompts = (
                self._head.zero_shot
                if self._head
                else self._adapter.embed_names(self.active_peft_config.class_texts)[0]
            )
            prompts = prompts.to(backbone.device)
        elif layer.learned_tokens().requires_grad:
            prompts = self.encode_prompts(dtype, shared)
        else:
            prompts = self._current_head().texts.prompts.to(backbone.device)
        with autocast(backbone.device, torch.float32):
            logits = backbone.scale * image_embeds.to(prompts) @ prompts.T
        if layer.disable_adapters:
            logits = nn.functional.pad(logits, (0, self.active_peft_config.ood_count), value=-torch.inf)
        return IDLikeOutput(logits=logits, image_embeds=image_embeds, prompt_embeds=prompts)

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        safe_serialization: bool = True,
        selected_adapters: Sequence[str] | None = None,
        save_embedding_layers: str | bool = "auto",
        is_main_process: bool = True,
        path_initial_model_for_weight_conversion: None = None,
        *,
        with_examples: bool = True,
        state_dict: Mapping[str, Tensor] | None = None,
        save_function: object = None,
    ) -> None:
        """Save the model and its card. Cut off at any point, this leaves the earlier model or the new one, whole.

        Args:
            save_directory: The folder.
            safe_serialization: Must be True.
            selected_adapters: As in PEFT, "default" goes into the folder, and any other into a subfolder of its name.
                Without this, the active adapter goes into the folder.
            save_embedding_layers: Has no effect, since training never changes them.
            is_main_process: With False, nothing is written.
            path_initial_model_for_weight_conversion: Must be None: it is about LoRA.
            with_examples: Also save the examples, if the model has any. With False, save what a push would upload.
            state_dict: As Accelerate passes it. It must hold the model's own learned tokens.
            save_function: Has no effect.

        Raises:
            InputError: The folder cannot be written, or an argument asks for what cannot be done.
        """
        own = {name: tokens for name, tokens in self.state_dict().items() if "idlike_" in name}
        if state_dict and not all(torch.equal(state_dict.get(name, t).cpu(), t.cpu()) for name, t in own.items()):
            raise InputError("state_dict holds other learned tokens than the model. Load it first, and calibrate.")
        if path_initial_model_for_weight_conversion is not None:
            raise InputError("path_initial_model_for_weight_conversion is about LoRA. Leave it out.")
        for name in selected_adapters or ():
            check_choice("adapter", name, self.peft_config)
        active, trainable = self.active_adapter, [(p, p.requires_grad) for p in self.parameters()]
        try:
            for name in [active] if selected_adapters is None else selected_adapters:
                if name != self.active_adapter:
                    self.set_adapter(name)
                folder = Path(save_directory, "" if selected_adapters is None or name == "default" else name)
                Shareable.save_pretrained(
                    self, folder, safe_serialization, with_examples=with_examples, is_main_process=is_main_process
                )
        finally:
            if active != self.active_adapter:
                self.set_adapter(active)
            for parameter, was_trainable in trainable:  # which set_adapter changes
                parameter.requires_grad_(was_trainable)

    def _write_files(self, folder: Path, name: str, repo_id: str | None) -> None:
        config = self.active_peft_config
        head = self._current_head()
        write_adapter(self, folder, head, self._adapter.examples)
        quality = head.quality
        write_card(
            folder / CARD,
            template="idlike/card.md",
            name=name,
            repo_id=repo_id,
            config=config,
            library="peft",
            tags=["out-of-distribution-detection", "id-like-prompt-learning", "few-shot"],
            threshold=head.thresholds.get(head.score_name(None)),
            training=head.training,
            results=head.results,
            measured=card_figures,
            recipe=config.recipe,
            quality=quality_lines(quality) if quality else [],
            warnings=quality_warnings(quality) if quality else [],
            words=head.mined_words,
            disclosure=self._disclosure(),
        )


def _refuse_wrapped(backbone: Any) -> None:
    if isinstance(backbone, nn.Module) and any(isinstance(module, SoftTokenEmbedding) for module in backbone.modules()):
        raise InputError(
            "This backbone already carries an adapter, which a second wrapper would overwrite. Use add_adapter or "
            "load_adapter on that model, or pass a fresh copy of the backbone."
        )
