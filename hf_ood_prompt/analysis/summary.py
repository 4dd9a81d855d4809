"""An evaluation's figures in words and tables, in percent."""

from collections.abc import Mapping, Sequence
from typing import Any

from huggingface_hub import EvalResult

from ..hub.cards import figure
from ..text import percent, printable, table

ROWS_PRINTED = 10
LEGEND = (
    "Figures are in percent, with 95% intervals in brackets. ID photos show a known class, and OOD photos do not.\n"
    "A photo is accepted if its score reaches the threshold that is saved for that score. That includes asked ones.\n"
    "AUROC is the chance that an ID photo scores above an OOD photo: 100 is perfect, and 50 is chance.\n"
    "AUPR-In and AUPR-Out are the average precision in finding the ID photos, and in finding the OOD photos.\n"
    "FPR95 is the share of OOD photos that would be accepted if the threshold accepted 95% of the ID photos.\n"
    "Risk at 50% is the share of OOD or misclassified photos in the better-scoring half of both sets together.\n"
    "AURCC is the same risk, averaged over every share of the photos that could be answered."
)
SEEN = {
    "trained_on": "were trained on, or are copies of training photos",
    "calibrated_on": "were used to set the threshold, or are copies of such calibration photos",
}


def flattery(counts: Mapping[str, Any], ood_name: str | None = None, model: str = "the model") -> list[str]:
    """A warning for each reason why some photos of a set are no fair test."""
    photos = "the ID photos" if ood_name is None else f"the images of {ood_name!r}"
    messages = []
    for key, reason in SEEN.items():
        if key == "trained_on" and counts.get("left_out"):
            messages.append(f"{counts[key]} of {photos} {reason}. They are left out of the figures.")
        elif counts.get(key):
            advice = f"Such photos make the figures flatter {model}. Test on other photos."
            messages.append(f"{counts[key]} of {photos} {reason}. {advice}")
    return messages


def unchecked_text(summary: Mapping[str, Any]) -> str:
    return bool(count := summary["id"].get("unchecked")) * (
        f"{count} of the model's own photos were learned on another machine, or before the cache was cleared. "
        "Test photos that are resized or recompressed copies of those cannot be recognised here."
    )


def with_interval(value: float | None, interval: Sequence[float] | None) -> str:
    """Rounding never makes an interval look like certainty."""
    if not interval:
        return percent(value)
    return f"{percent(value)} [{percent(min(interval[0], 0.999))}, {percent(max(interval[1], 0.001))}]"


def ranged(figures: Mapping[str, Any], key: str) -> str:
    """Older summaries lack most intervals."""
    return with_interval(figures[key], figures.get(f"{key}_interval"))


def score_rows(unknown: Mapping[str, Any]) -> list[list[str]]:
    """A header, and a row for each score on one OOD set."""
    rows = [["Score", "AUROC", "FPR95", "AUPR-In", "AUPR-Out", "ID accepted", "OOD accepted", "Risk at 50%", "AURCC"]]
    for score, metrics in unknown["scores"].items():
        main = [with_interval(metrics[key], metrics["intervals"][key]) for key in ("auroc", "fpr_at_tpr")]
        shares = [ranged(metrics, key) for key in ("aupr_in", "aupr_out", "id_accepted", "ood_accepted")]
        risk = with_interval(
            metrics["risk_at_coverage"]["0.5"], metrics.get("risk_at_coverage_intervals", {}).get("0.5")
        )
        rows.append([score, *main, *shares, risk, percent(metrics["aurcc"])])
    return rows


def group_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """A header, and a row for each group of classes; nothing where the model has no groups."""
    rows = [
        [name, str(group["images"]), ranged(group, "accuracy"), ranged(group, "rejected")]
        for name, group in summary.get("groups", {}).items()
    ]
    return [["Classes", "Images", "Accuracy", "Wrongly rejected"], *rows] if rows else []


def class_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    classes = summary.get("classes", [])
    sets = list(classes[0]["ood_accepted_as_it"]) if classes else []
    return [["Class", "Images", "Accuracy", "Accepted", *(f"{name} accepted as it" for name in sets)]] + [
        [row["name"], str(row["images"]), ranged(row, "accuracy"), ranged(row, "accepted")]
        + [str(row["ood_accepted_as_it"][name]) for name in sets]
        for row in classes
    ]


def folder_rows(unknown: Mapping[str, Any]) -> list[list[str]]:
    return [["Subfolder", "Images", "Accepted", "Closest class"]] + [
        [row["name"], str(row["images"]), ranged(row, "accepted"), row["closest_class"]]
        for row in unknown.get("folders", [])
    ]


def shifted_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """A header, and a row for each set of known photos from other conditions; nothing where there is none."""
    rows = [
        [name, str(own["images"]), ranged(own, "accepted"), ranged(own, "accuracy")]
        + [with_interval(metrics["auroc"], metrics["intervals"]["auroc"]) for metrics in own["ood"].values()]
        for name, own in summary.get("shifted", {}).items()
    ]
    header = ["Shifted set", "Images", "Accepted", "Accuracy", *(f"AUROC against {name}" for name in summary["ood"])]
    return [header, *rows] if rows else []


def threshold_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """A header, and a row for each threshold; nothing where there is no OOD set."""
    rows = []
    for row in summary.get("thresholds", []):
        value = f"{row['value']:.6g} (saved)" if row["saved"] else f"{row['value']:.6g}"
        shares = [row["id_accepted"], *row["shifted_accepted"].values(), *row["ood_accepted"].values()]
        rows.append([value, *map(percent, shares)])
    kept = [f"{name} kept" for name in ("ID", *summary.get("shifted", {}))]
    header = ["Threshold", *kept, *(f"{name} accepted" for name in summary["ood"])]
    return [header, *rows] if rows else []


def decisions_text(summary: Mapping[str, Any]) -> str:
    if not (all_sets := summary.get("decisions")):
        return ""
    right = f" Accepted answers are right in {ranged(all_sets, 'precision')} percent of cases."
    return (
        f"Of all {all_sets['images']} images, {percent(all_sets['unknown_share'])}% of which are unknown, the "
        f"share asked is {ranged(all_sets, 'asked')} percent.{right * (all_sets['precision'] is not None)} The "
        f"certified precision is {percent(summary['threshold']['certificate']['precision'])}%."
    )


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
        if images.get("left_out"):
            skipped += f" ({images['left_out']} more were trained on, and are left out)"
        shares = [
            f", {key} {ranged(images, key)}" for key in ("accepted", "asked", "accuracy") if images.get(key) is not None
        ]
        return f"{images['images']} images{skipped}{''.join(shares)}"

    def worst(rows: list[list[str]], count: int) -> str:
        more = f"\nThe worst {ROWS_PRINTED} of {count:,}. `evaluate --json FILE` writes them all." * (
            count > ROWS_PRINTED
        )
        return table(rows[: ROWS_PRINTED + 1]) + more if rows[1:] else ""

    parts = [f"ID {printable(summary['id']['name'])}: {counts(summary['id'])}", table(group_rows(summary))]
    parts.append(worst(class_rows(summary), summary.get("class_count", 0)))
    for name, unknown in summary["ood"].items():
        parts.append(f"OOD {printable(name)}: {counts(unknown)}\n{table(score_rows(unknown))}")
        parts.append(worst(folder_rows(unknown), len(unknown.get("folders", []))))
    if shifted := summary.get("shifted"):
        lines = [f"Shifted {printable(name)}: {counts(own)}" for name, own in shifted.items()]
        parts.append("\n".join([*lines, table(shifted_rows(summary))]))
    parts.append(table(threshold_rows(summary)))
    return "\n\n".join(filter(None, [*parts, decisions_text(summary), unchecked_text(summary), LEGEND]))
