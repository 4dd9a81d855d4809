"""Model cards. Everything that users named goes through `as_text`."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..text import percent, printable
from .privacy import is_local, public_results, public_training

SEAL = "<!-- Written anew at each save, unless you edit it. "
MOST_CLASSES_LISTED = 100
NO_LICENSE = "unknown"


def as_text(value: Any) -> str:
    """Markdown that shows `value` literally, on one line. An underscore within a word is no markup."""
    text = printable(str(value)).strip()
    return re.sub(r"[\\`*\[\]<>&|~#$!:@{}]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"&#{ord(match[0])};", text)


def figure(task: str, data: str, metric: str, title: str, value: float | None) -> list[EvalResult]:
    """For the card's model-index; nothing where it was not measured."""
    if value is None:
        return []
    # The Hub takes ASCII with at most one slash. The hash keeps apart names that differ in other characters alone.
    kind = "/".join(re.sub(r"[^A-Za-z0-9_-]+", "-", part).strip("-") or "data" for part in data.split("/", 1))
    kind += "" if data.isascii() else f"-{hashlib.sha256(printable(data).encode()).hexdigest()[:6]}"
    return [EvalResult(task, kind, data, metric_type=metric, metric_name=title, metric_value=round(value, 4))]


def write_card(
    file: Path,
    *,
    template: str,
    name: str,
    repo_id: str | None,
    config: Any,
    tags: Sequence[str],
    training: Mapping[str, Any] | None,
    results: Mapping[str, Any] | None,
    measured: Callable[[Mapping[str, Any]], list[EvalResult]],
    library: str = "hf-ood-prompt",
    disclosure: Sequence[str] = (),
    **facts: Any,
) -> None:
    """`template` extends hub/card.md; `results` is the summary of an evaluation, whose figures `measured` lists.

    A card names no folder, wherever it is written, because its owner may edit it and push it.
    """
    results = public_results(results)
    backbone = config.base_model_name_or_path
    backbone_id = backbone if backbone and not is_local(backbone) else None
    data = ModelCardData(
        model_name=name,
        base_model=backbone_id,
        library_name=library,
        # No pipeline_tag: the pipelines that the Hub's tags stand for cannot run these models.
        license=NO_LICENSE,
        tags=["hf-ood-prompt", *tags],
        eval_results=(measured(results) or None) if results else None,
    )
    environment = Environment(
        loader=PackageLoader("hf_ood_prompt", "."), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"text": as_text, "percent": percent}
    body = environment.get_template(template).render(
        name=name,
        repo_id=repo_id or "path/to/this/folder",
        backbone=backbone_id or "local backbone",
        revision=config.revision,
        class_names=config.class_names,
        training=public_training(training),
        results=results,
        disclosure=disclosure,
        is_on_hub=backbone_id is not None,
        most_classes=MOST_CLASSES_LISTED,
        **facts,
    )
    text = ModelCard(f"---\n{data.to_yaml()}\n---\n\n{body.strip()}\n\n").content
    file.write_text(text + _seal(text), encoding="utf-8")


def _seal(text: str) -> str:
    return f"{SEAL}{hashlib.sha256(''.join(text.split()).encode()).hexdigest()[:16]} -->\n"


def was_edited(card: Path) -> bool:
    """Whether there is a card that someone has written or edited, which is then never replaced."""
    if not card.is_file() or not (content := card.read_text(encoding="utf-8", errors="replace")).strip():
        return False
    text, start, rest = content.rpartition(SEAL)
    return (start + rest).strip() != _seal(text).strip()


def set_license(card: Path, name: str | list[str]) -> None:
    """Of a card that `write_card` wrote. The Hub allows a list of licences."""
    line = yaml.safe_dump({"license": name}).rstrip()
    text = card.read_text(encoding="utf-8").rpartition(SEAL)[0].replace(f"license: {NO_LICENSE}", line, 1)
    card.write_text(text + _seal(text), encoding="utf-8")
