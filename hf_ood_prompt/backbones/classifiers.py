"""A fine-tuned CLIP or SigLIP classifier has only an image tower. The rest comes from the model it started as."""

from pathlib import Path
from typing import Any

from huggingface_hub import metadata_load

from ..errors import InputError
from .frozen import note_changes

CLASSES = {"CLIPForImageClassification", "SiglipForImageClassification"}


def is_classifier(model: Any) -> bool:
    return any(parent.__name__ in CLASSES for parent in type(model).__mro__)


def describes_classifier(config: dict[str, Any]) -> bool:
    return any(name in CLASSES for name in config.get("architectures") or ())


def named_base(name: str, config: dict[str, Any], card: Path | None) -> str:
    """The Trainer writes it on the card, and transformers 4 also wrote it in the config."""
    try:
        on_card = (metadata_load(card) or {}).get("base_model") if card else None
    except Exception as error:  # YAML's errors share no base class with the others.
        raise InputError(f"Cannot read the base_model of {name!r}: the top of its README.md is damaged.") from error
    if isinstance(on_card, list) and len(on_card) == 1:
        on_card = on_card[0]
    for base in (on_card, config.get("_name_or_path")):
        if base and isinstance(base, str) and base != name:
            return base
    raise InputError(
        f"{name!r} is an image classifier, which has no text tower, and it does not name the model that it was "
        "fine-tuned from. Name that in the metadata at the top of its README.md, as `base_model: user/name`."
    )


def with_tower_of(classifier: Any, base: Any) -> Any:
    """`base`, whose image tower now has the classifier's weights."""
    settings = ("model_type", "hidden_act", "num_attention_heads", "layer_norm_eps")
    own, theirs = (
        (
            [getattr(model.config.vision_config, setting) for setting in settings],
            {name: weight.shape for name, weight in model.vision_model.named_parameters()},
        )
        for model in (classifier, base)
    )
    if own != theirs:
        raise InputError(
            f"The classifier's image tower is built otherwise than that of its base {base.name_or_path!r}, so it "
            "cannot use that model's text tower. Name the model that it was fine-tuned from."
        )
    before = {name: weight.clone() for name, weight in base.vision_model.named_parameters(prefix="vision_model")}
    # Assigned, since the base's own weights may be mapped from its file.
    tower = {name: weight.to("cpu", copy=True).float() for name, weight in classifier.vision_model.state_dict().items()}
    base.vision_model.load_state_dict(tower, assign=True)
    note_changes(base, before)
    return base.requires_grad_(False)
