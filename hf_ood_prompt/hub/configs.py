"""The config of a model that sits on a backbone's embeddings and is no PEFT method.

It has an adapter's file name and fields, by which `transformers.pipeline` finds the backbone.
"""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from ..backbones.frozen import FrozenModel
from ..data.labels import checked_class_names
from ..errors import InputError
from .formats import (
    ADAPTER_CONFIG,
    FORMAT_VERSION,
    RESTORE,
    check_format_version,
    plain_number,
    read_json,
    with_whole_names,
)


def saved_method(folder: Path) -> str:
    """Empty for a PEFT adapter."""
    return str(read_json(folder / ADAPTER_CONFIG).get("method", ""))


@dataclass
class ModelConfig:
    method: ClassVar[str]

    class_names: list[str]
    # Filled in by the package.
    base_model_name_or_path: str | None = field(default=None, kw_only=True)
    revision: str | None = field(default=None, kw_only=True)
    backbone_signature: list[float] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self.class_names = checked_class_names(self.class_names)

    def on(self, backbone: FrozenModel) -> Self:
        """A copy that records the backbone.

        Args:
            backbone: The opened backbone.

        Returns:
            The copy.
        """
        name, revision = backbone.name or None, backbone.hub_options.get("revision")
        return replace(self, base_model_name_or_path=name, revision=revision, backbone_signature=backbone.signature())

    def to_dict(self) -> dict[str, Any]:
        """As it is saved."""
        return {"method": self.method, "format_version": FORMAT_VERSION, **asdict(self)}

    def to_json_string(self) -> str:
        """As it is saved."""
        return json.dumps(self.to_dict(), indent=2, default=plain_number) + "\n"

    def write(self, folder: Path) -> None:
        """Write adapter_config.json.

        Args:
            folder: Where it goes.
        """
        (folder / ADAPTER_CONFIG).write_text(self.to_json_string())

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read adapter_config.json.

        Args:
            folder: Where it is.

        Returns:
            The config.

        Raises:
            InputError: It is damaged, newer or of another method.
        """
        file = folder / ADAPTER_CONFIG
        saved = with_whole_names(read_json(file))
        check_format_version(saved.pop("format_version", None), repr(str(file)))
        if (method := saved.pop("method", None)) != cls.method:
            found = f"a model of the method {method!r}" if method else "a PEFT adapter"
            raise InputError(f"{str(file)!r} describes {found}, not {cls.method!r}. Open it with load_model.")
        try:
            return cls(**saved)
        except (TypeError, AttributeError) as error:
            raise InputError(f"{str(file)!r} is damaged ({error}). {RESTORE}") from error
