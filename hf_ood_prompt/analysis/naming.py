"""What a report calls a model. Reports are passed on, so of a local path it takes only the last part."""

import os
from pathlib import Path, PurePath
from typing import Any


def model_title(model: Any, model_id: str | None = None) -> str:
    """`model_id` is the folder or Hub id that it was read from. By default, the folder that the model remembers."""
    if hasattr(model, "backbone"):
        kind = f"{type(model).__name__} on {PurePath(model.backbone.name or 'its backbone').name}"
    else:
        kind = "an export"
    if model_id is not None:
        name = Path(model_id).resolve().name if os.path.exists(model_id) else model_id
        return f"{name} ({kind})"
    for folder in getattr(model, "_stamps", ()):
        if folder.parent.name == "snapshots":  # The Hub's cache has models--user--name/snapshots/commit.
            return f"{folder.parents[1].name.removeprefix('models--').replace('--', '/')} ({kind})"
        return f"{folder.name} ({kind})"
    return kind
