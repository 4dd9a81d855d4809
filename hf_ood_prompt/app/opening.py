"""Which project the app opens."""

import hashlib
import os
from pathlib import Path
from typing import Any

from ..auto import load_model_of
from ..errors import InputError
from ..fewshot.head import lacks_examples
from ..progress import say
from .project import Project
from .workspace import Workspace

DEFAULT_PROJECT = "hf-ood-prompt-project"


def open_workspace(folder: Path | None, model: str | None, revision: str | None, **loading: Any) -> Workspace:
    """`model` starts a project, and never replaces the work in one. By default, each model has a project of its own."""
    if model is None:
        return Workspace(Project(folder or Path(DEFAULT_PROJECT)), **loading)
    origin = os.path.abspath(model) if os.path.isdir(model) else f"{model}@{revision or 'main'}"
    mark = hashlib.sha256(origin.encode()).hexdigest()[:6]
    folder = folder or Path(f"{DEFAULT_PROJECT}-{mark}")

    def opened() -> Any:
        loaded = load_model_of(("idlike",), model, revision=revision, **loading)
        if loaded.head.patch_score:
            raise InputError("This model's score needs image patches, so it cannot be taught. Use --read-only.")
        if not loaded.has_examples:
            raise InputError(f"{lacks_examples('Teaching')} To only try the model, give --read-only.")
        return loaded

    start = None if folder.exists() else opened()  # A mistyped model leaves no folder behind.
    project = Project(folder)
    if project.step.number == 0:
        project.origin = origin
        return Workspace(project, start or opened(), **loading)
    if project.origin != origin:
        project.close()
        raise InputError(
            f"{str(folder)!r} holds other work. Leave out MODEL to go on with it, or give another --project."
        )
    say(f"Going on with the work in {folder}. To start afresh from {model} as it is now, give another --project.")
    return Workspace(project, **loading)
