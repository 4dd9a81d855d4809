"""Plots as data URIs. Of users' text, they hold only the names of scores."""

import base64
import io
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ..defaults import ANSWERED_SCORE

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000"]
Curve = tuple[np.ndarray, np.ndarray]


def histogram(
    id_scores: np.ndarray,
    ood_scores: np.ndarray | None,
    threshold: float | None,
    titles: tuple[str, str] = ("ID", "OOD"),
) -> str:
    axes = _axes("score", "share of the set")
    sets = [(id_scores, titles[0], COLOURS[0]), *([] if ood_scores is None else [(ood_scores, titles[1], COLOURS[5])])]
    every = np.concatenate([scores for scores, *_ in sets])
    # Answered photos score far beyond the rest, and are drawn at its ends.
    rest = every[abs(every) < ANSWERED_SCORE / 100]
    edges = np.histogram_bin_edges(rest if len(rest) else every, 36).tolist()
    for scores, label, colour in sets:
        scores = scores.clip(edges[0], edges[-1])
        axes.hist(scores, edges, weights=np.full(len(scores), 1 / len(scores)), alpha=0.6, color=colour, label=label)
    if threshold is not None:
        axes.axvline(threshold, color="black", linestyle="--", label="threshold")
    return _finish(axes)


def curves(by_score: Mapping[str, Curve], x_label: str, y_label: str, at_threshold: tuple[float, float] | None) -> str:
    """The first curve is the model's own."""
    axes = _axes(x_label, y_label)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_prop_cycle(color=COLOURS)
    for index, (score, (x, y)) in enumerate(by_score.items()):
        axes.plot(x, y, label=score, linewidth=1.2 if index else 2.2, zorder=2 if index else 3)
    if at_threshold:
        axes.plot(*at_threshold, "o", color="black", label="threshold", zorder=4)
    return _finish(axes)


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(4.2, 3.3), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _finish(axes: Axes) -> str:
    for text in axes.legend(framealpha=0.8, edgecolor="none", fontsize=9).get_texts():
        text.set_parse_math(False)
    picture, figure = io.BytesIO(), axes.figure.figure
    assert figure
    figure.savefig(picture, format="png", dpi=150)
    return data_uri(picture, "png")


def data_uri(picture: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture.getvalue()).decode()}"
