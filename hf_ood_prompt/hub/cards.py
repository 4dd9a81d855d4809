"""Model cards. Everything that users named goes through `as_text`."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..text import percent, printable

METRIC_NAMES = {"accuracy": "Accuracy", "auroc": "AUROC", "fpr_at_tpr": "FPR95 (ID positive)", "aurcc": "AURCC"}
METRIC_NAMES |= {"base_iou": "Base mIoU", "novel_iou": "Novel mIoU", "mean_iou": "Mean of base and novel mIoU"}
SEAL = "<!-- Written anew at each save, unless you edit it. "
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
    config: Any,
    tags: Sequence[str],
    results: Mapping[str, Any] | None,
    library: str = "hf-ood-prompt",
    task: str = "image-classification",
    **facts: Any,
) -> None:
    """`template` extends templates/card.md; `results` is the summary of an evaluation."""
    backbone = config.base_model_name_or_path
    backbone_id = backbone if backbone and not os.path.isabs(backbone) else None
    data = ModelCardData(
        model_name=name,
        base_model=backbone_id,
        library_name=library,
        pipeline_tag=task,
        tags=["hf-ood-prompt", *tags],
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
        revision=config.revision,
        class_names=config.class_names,
        results=results,
        most_classes=MOST_CLASSES_LISTED,
        **facts,
    )
    text = ModelCard(f"---\n{data.to_yaml()}\n---\n\n{body.strip()}\n\n").content
    file.write_text(text + _seal(text), encoding="utf-8")


def _seal(text: str) -> str:
    return f"{SEAL}{hashlib.sha256(''.join(text.split()).encode()).hexdigest()[:16]} -->\n"


def is_own_work(card: Path) -> bool:
    """Whether there is a card that someone has written or edited, which is then never replaced."""
    if not card.is_file():
        return False
    text, start, rest = card.read_text(encoding="utf-8", errors="replace").rpartition(SEAL)
    return (start + rest).strip() != _seal(text).strip()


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

    if "mean_iou" in results:
        measured = [metric for metric in METRIC_NAMES if results.get(metric) is not None]
        return [result("image-segmentation", results["name"], metric, results[metric]) for metric in measured] or None
    known = results["id"]
    found = (
        []
        if known["accuracy"] is None
        else [result("image-classification", known["name"], "accuracy", known["accuracy"])]
    )
    if "aurcc" in results:
        found.append(result("selective-classification", known["name"], "aurcc", results["aurcc"]))
    for name, unknown in results.get("ood", {}).items():
        metrics = unknown["scores"][results["score"]]
        for metric in ("auroc", "fpr_at_tpr"):
            found.append(result("out-of-distribution-detection", f"{known['name']} vs {name}", metric, metrics[metric]))
    return found or None
