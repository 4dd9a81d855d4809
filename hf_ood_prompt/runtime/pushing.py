"""Uploading an export with its card."""

import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from huggingface_hub import HfApi

from ..errors import InputError
from ..formats.exports import EXAMPLE_SCORES, SETTINGS, ExportSettings, read_export_settings
from ..hub.cards import was_edited, write_card
from ..hub.formats import CARD
from ..hub.transfer import check_repo_id, push_files
from ..progress import is_main_process, say
from .finding import SAVED_MODEL
from .onnx_runtime import OnnxRuntimeEngine


def push_export(source: Path, settings: ExportSettings, repo_id: str, with_examples: bool, **options: Any) -> Any:
    """`options` are those of `push_files`."""
    check_repo_id(repo_id)
    _check_examples(settings.rule.score, with_examples)
    if not is_main_process():
        return None

    def write(folder: Path, full_id: str) -> None:
        if HfApi(token=options["token"]).file_exists(full_id, SAVED_MODEL, revision=options["revision"]):
            raise InputError(f"{full_id!r} holds a saved model, which would hide the export. Choose another repo.")
        for file in settings.files:
            shutil.copyfile(source / file, folder / file)
        if read_export_settings(folder / SETTINGS).saved != settings.saved:
            raise InputError(f"The export in {str(source)!r} has changed since it was opened. Open it again.")
        OnnxRuntimeEngine(folder, settings, threads=1)  # refuses files that do not belong together
        if was_edited(source / CARD):
            shutil.copyfile(source / CARD, folder / CARD)
        else:
            _write_card(folder / CARD, settings, full_id)
        for sentence in settings.disclosure:
            say(sentence)

    return push_files(write, repo_id, **options)


def _check_examples(score: str, with_examples: bool) -> None:
    if score in EXAMPLE_SCORES and not with_examples:
        raise InputError(
            f"An export of the score {score!r} holds the training photos' features, which reveal what the photos "
            "show. Export another score, or allow it with --with-examples (with_examples=True in Python)."
        )
    if with_examples and score not in EXAMPLE_SCORES:
        raise InputError("This export has no examples to push. Leave out --with-examples (with_examples= in Python).")


def _write_card(file: Path, settings: ExportSettings, repo_id: str) -> None:
    write_card(
        file,
        template="runtime/card.md",
        name=repo_id.rpartition("/")[2],
        repo_id=repo_id,
        config=SimpleNamespace(
            base_model_name_or_path=settings.backbone, revision=None, class_names=settings.class_names
        ),
        tags=["onnx", "out-of-distribution-detection"],
        training=None,
        results=None,
        measured=lambda _: [],
        disclosure=settings.disclosure,
        rule=settings.rule,
        quantization=settings.saved.get("quantization"),
    )
