"""Model cards. Everything that users named goes through `as_text`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..text import percent, printable

METRIC_NAMES = {"accuracy": "Accuracy", "auroc": "AUROC", "fpr_at_tpr": "FPR95 (ID positive)"}
MOST_CLASSES_LISTED = 100


def as_text(value: Any) -> str:
    """Markdown that shows `value` literally, on one line. An underscore within a word is no markup."""
    text = printable(str(value)).strip()
    return re.sub(r"[\\`*\[\]<>&|~#$!:@{}]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"&#{ord(match[0])};", text)


def write_card(
    file: Path,
    *,
    template: str,
    name: str,
    repo_id: str | None,
    backbone: str | None,
    tags: Sequence[str],
    results: Mapping[str, Any] | None,
    **facts: Any,
) -> None:
    """`template` extends templates/card.md; `results` is the summary of an evaluation."""
    backbone_id = backbone if backbone and not os.path.isabs(backbone) else None
    data = ModelCardData(
        model_name=name,
        base_model=backbone_id,
        library_name="peft",
        pipeline_tag="image-classification",
        tags=["hf-ood-prompt", "out-of-distribution-detection", *tags],
        eval_results=_eval_results(results) if results else None,
    )
    environment = Environment(
        loader=PackageLoader("hf_ood_prompt.hub"), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"text": as_text, "percent": percent}
    body = environment.get_template(template).render(
        name=name,
        repo_id=repo_id or "path/to/this/folder",
        backbone=backbone_id or Path(backbone or "an unnamed backbone").name,
        results=results,
        most_classes=MOST_CLASSES_LISTED,
        **facts,
    )
    ModelCard(f"---\n{data.to_yaml()}\n---\n\n{body}\n").save(file)


def _eval_results(results: Mapping[str, Any]) -> list[EvalResult] | None:
    def result(task: str, data: str, metric: str, value: float) -> EvalResult:
        return EvalResult(
            task_type=task,
            dataset_type=re.sub(r"[^\w./-]+", "-", data),
            dataset_name=data,
            metric_type=metric,
            metric_name=METRIC_NAMES[metric],
            metric_value=round(value, 4),
        )

    known = results["id"]
    found = (
        []
        if known["accuracy"] is None
        else [result("image-classification", known["name"], "accuracy", known["accuracy"])]
    )
    for name, unknown in results["ood"].items():
        metrics = unknown["scores"][results["score"]]
        for metric in ("auroc", "fpr_at_tpr"):
            found.append(result("out-of-distribution-detection", f"{known['name']} vs {name}", metric, metrics[metric]))
    return found or None
