"""An evaluation's figures in words and tables, in percent."""

from collections.abc import Mapping, Sequence
from typing import Any

from huggingface_hub import EvalResult

from ..hub.cards import figure
from ..text import percent, printable, table

LEGEND = (
    "In percent, with 95% bootstrap intervals. FPR95 takes ID as positive. Accepted: at that score's saved threshold.\n"
    "Risk: OOD or misclassified images among the best-scoring 50% of both sets; AURCC: its mean over all coverages."
)


def with_interval(value: float, interval: Sequence[float]) -> str:
    return f"{percent(value)} [{percent(interval[0])}, {percent(interval[1])}]"


def score_rows(unknown: Mapping[str, Any]) -> list[list[str]]:
    """A header, and a row for each score on one OOD set."""
    rows = [["Score", "AUROC", "FPR95", "AUPR-In", "AUPR-Out", "ID accepted", "OOD accepted", "Risk at 50%", "AURCC"]]
    for score, metrics in unknown["scores"].items():
        ranged = [with_interval(metrics[key], metrics["intervals"][key]) for key in ("auroc", "fpr_at_tpr")]
        plain = [metrics[key] for key in ("aupr_in", "aupr_out", "id_accepted", "ood_accepted")]
        rows.append([score, *ranged, *map(percent, [*plain, metrics["risk_at_coverage"]["0.5"], metrics["aurcc"]])])
    return rows


def group_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """A header, and a row for each group of classes; nothing where the model has no groups."""
    rows = [
        [name, str(group["images"]), percent(group["accuracy"]), percent(group["rejected"])]
        for name, group in summary.get("groups", {}).items()
    ]
    return [["Classes", "Images", "Accuracy", "Wrongly rejected"], *rows] if rows else []


def card_figures(summary: Mapping[str, Any]) -> list[EvalResult]:
    known = summary["id"]
    found = figure("image-classification", known["name"], "accuracy", "Accuracy", known["accuracy"])
    for name, unknown in summary.get("ood", {}).items():
        for metric, title in (("auroc", "AUROC"), ("fpr_at_tpr", "FPR95 (ID positive)")):
            value = unknown["scores"][summary["score"]][metric]
            found += figure("out-of-distribution-detection", f"{known['name']} vs {name}", metric, title, value)
    return found


def summary_text(summary: Mapping[str, Any]) -> str:
    def counts(images: Mapping[str, Any]) -> str:
        skipped = f" ({images['skipped']} unreadable ones skipped)" if images["skipped"] else ""
        accepted = "" if images["accepted"] is None else f", {percent(images['accepted'])}% accepted"
        return f"{images['images']} images{skipped}{accepted}"

    known = summary["id"]
    interval = known["accuracy_interval"]
    accuracy = f", accuracy {with_interval(known['accuracy'], interval)}" if interval else ""
    parts = [f"ID {printable(known['name'])}: {counts(known)}{accuracy}"]
    if groups := group_rows(summary):
        parts.append(table(groups))
    for name, unknown in summary["ood"].items():
        parts.append(f"OOD {printable(name)}: {counts(unknown)}\n{table(score_rows(unknown))}")
    return "\n\n".join([*parts, LEGEND])
