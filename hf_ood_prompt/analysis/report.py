"""The report on a detector."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from ..metrics import roc_points
from ..report import plots
from ..report.learned import learning_facts, learning_sentences
from ..report.rendering import page_templates, write_page
from ..report.thumbnails import SIDE, gallery, thumbnail
from .scored import ScoredSet, ScoredSets
from .summary import (
    class_rows,
    decisions_text,
    flattery,
    folder_rows,
    group_rows,
    ranged,
    score_rows,
    shifted_rows,
    threshold_rows,
    unchecked_text,
)

ROWS_SHOWN, LOOKS_SHOWN = 200, 16


def write_report(evaluation: ScoredSets, summary: dict[str, Any], file: Path, train_images: Any = None) -> None:
    known = evaluation.known
    scores, threshold = known.scores[evaluation.score], evaluation.threshold
    cut = threshold.value if threshold else None
    training = evaluation.training or {}
    has_prompts = "num_ood_prompts" in training.get("settings", {})
    every_set = [(None, summary["id"]), *summary["shifted"].items(), *summary["ood"].items()]
    write_page(
        file,
        "analysis/report.html",
        groups=group_rows(summary),
        summary=summary,
        warnings=[each for name, own in every_set for each in flattery(own, name)],
        shifted=shifted_rows(summary),
        thresholds=threshold_rows(summary),
        promise=threshold and threshold.promise(),
        model_name=evaluation.model_name,
        decisions=decisions_text(summary),
        unchecked=unchecked_text(summary),
        ranged=ranged,
        class_names=evaluation.class_names,
        id_histogram=None if evaluation.unknown else plots.histogram(scores, None, cut),
        sets=[_ood_section(evaluation, name, summary, cut) for name in evaluation.unknown],
        classes=class_rows(summary),
        rows_shown=ROWS_SHOWN,
        rejected=_gallery(evaluation, known, -scores, scores < (np.inf if cut is None else cut)),
        misclassified=None if known.correct is None else _gallery(evaluation, known, scores, ~known.correct),
        looked=_where_it_looked(evaluation),
        learning=learning_sentences(training) if has_prompts else [],
        crops=learning_facts(training, evaluation.class_names, train_images),
    )


def notebook_html(evaluation: ScoredSets, summary: dict[str, Any]) -> str:
    known = evaluation.known.scores
    cut = evaluation.threshold.value if evaluation.threshold else None
    sets = [
        (
            name,
            score_rows(summary["ood"][name]),
            plots.histogram(known[evaluation.score], each.scores[evaluation.score], cut),
        )
        for name, each in evaluation.unknown.items()
    ]
    alone = None if sets else plots.histogram(known[evaluation.score], None, cut)
    return (
        page_templates()
        .get_template("analysis/notebook.html")
        .render(known=summary["id"], ranged=ranged, sets=sets, alone=alone, shifted=shifted_rows(summary))
    )


def _ood_section(evaluation: ScoredSets, name: str, summary: dict[str, Any], cut: float | None) -> dict[str, Any]:
    known, unknown, figures = evaluation.known, evaluation.unknown[name], summary["ood"][name]
    id_scores, ood_scores = known.scores[evaluation.score], unknown.scores[evaluation.score]
    roc = {score: roc_points(known.scores[score], values) for score, values in unknown.scores.items()}
    risk = {score: evaluation.risk_coverage(unknown, score) for score in unknown.scores}
    on_roc = on_risk = None
    if cut is not None:
        on_roc = (figures["accepted"], summary["id"]["accepted"])
        if answered := int((id_scores >= cut).sum() + (ood_scores >= cut).sum()):
            coverages, risks = risk[evaluation.score]
            on_risk = (coverages[answered - 1], risks[answered - 1])
    return {
        "name": name,
        "figures": figures,
        "rows": score_rows(figures),
        "folders": folder_rows(figures),
        "plots": {
            "Scores": plots.histogram(id_scores, ood_scores, cut),
            "ROC curves": plots.curves(roc, "OOD accepted", "ID accepted", on_roc),
            "Risk against coverage": plots.curves(risk, "coverage", "risk", on_risk),
        },
        "accepted": _gallery(evaluation, unknown, ood_scores, ood_scores >= (-np.inf if cut is None else cut)),
    }


def _where_it_looked(evaluation: ScoredSets) -> list[dict[str, Any]]:
    """Known photos, taken from the predicted classes in turn."""
    known = evaluation.known
    by_class = [np.flatnonzero(known.predicted == k)[:LOOKS_SHOWN] for k in np.unique(known.predicted)[:LOOKS_SHOWN]]
    rows = [row for turn in zip_longest(*by_class) for row in turn if row is not None][:LOOKS_SHOWN]
    return [
        {
            "picture": thumbnail(attention.draw(known.images.sources[row], SIDE)),
            "predicted": evaluation.class_names[known.predicted[row]],
            "share": attention.share,
        }
        for row in sorted(rows, key=known.predicted.__getitem__)
        if (attention := known.attention(row))
    ]


def _gallery(evaluation: ScoredSets, scored: ScoredSet, badness: np.ndarray, wrong: np.ndarray) -> list[dict[str, Any]]:
    return gallery(
        scored.images, evaluation.class_names, scored.predicted, scored.scores[evaluation.score], badness, wrong
    )
