"""A benchmark's figures, as a table and a plot."""

import csv
import io
import json
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from ..errors import check_choice
from ..hub.cards import as_text
from ..text import as_cell, percent
from ..writing import replacing_file

BENCHMARK_VERSION = 1
METRICS = {"auroc": "AUROC", "fpr_at_tpr": "FPR95", "accuracy": "Accuracy"}
SHIFTED_METRICS = {"accepted": "Accepted", "accuracy": "Accuracy", "auroc": "AUROC"}
OWN_SCORES = ("default", "prompt_patches")
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass
class Benchmark:
    """What `benchmark` measured. Printed, it is a Markdown table.

    Attributes:
        runs: For each run, its `shots`, `seed`, `recipe`, `backbone` and `held_out_classes`, and `Evaluation.summary`.
    """

    runs: list[dict[str, Any]]

    def __repr__(self) -> str:
        return f"Benchmark({len(self.runs)} runs)"

    def rows(self) -> list[dict[str, Any]]:
        """The table.

        Returns:
            For each OOD `set`, number of `shots` and `score`: the means of `auroc`, `fpr_at_tpr` and the model's
            `accuracy`, from 0 to 1, and as `auroc_std` and so on their sample standard deviations over the seeds.
            Where a recipe was named, each row has its `recipe`, and the set "mean" is the average over several sets.
        """
        groups = defaultdict(list)
        for run in self.runs:
            for name, scores in _figures(run).items():
                for score, metrics in scores.items():
                    key = name, run["shots"], score, run.get("recipe")
                    groups[key].append(metrics | {"accuracy": run["id"]["accuracy"]})
        rows, sets = [], list(_figures(self.runs[0]))
        for name, shots, score, recipe in sorted(groups, key=lambda key: (sets.index(key[0]), key[1])):
            row = {"set": name, "shots": shots, "score": score}
            for metric in METRICS:
                row |= _over_seeds(metric, groups[name, shots, score, recipe])
            rows.append(row | {"recipe": recipe} if recipe else row)
        return rows

    def shifted_rows(self) -> list[dict[str, Any]]:
        """The table of known photos from other conditions, by the score that decides.

        Returns:
            For each `shifted` set, OOD `set` and number of `shots`: the means of `accepted`, `accuracy` and `auroc`,
            and their standard deviations as in `rows`. A set without labels has None for its accuracy.
        """
        groups = defaultdict(list)
        for run in self.runs:
            for shifted, own in run.get("shifted", {}).items():
                for name, metrics in own["ood"].items():
                    groups[shifted, name, run["shots"], run["score"], run.get("recipe")].append(own | metrics)
        rows = []
        for (shifted, name, shots, score, recipe), figures in groups.items():
            row = {"shifted": shifted, "set": name, "shots": shots, "score": score}
            for metric in SHIFTED_METRICS:
                row |= _over_seeds(metric, figures)
            rows.append(row | {"recipe": recipe} if recipe else row)
        return sorted(rows, key=lambda row: (row["shifted"], row["set"], row["shots"]))

    def _run_of(self, row: dict[str, Any]) -> dict[str, Any]:
        return next(run for run in self.runs if run.get("recipe") == row.get("recipe"))

    def _origin(self, row: dict[str, Any]) -> dict[str, str]:
        """The columns that tell the recipes apart. Each has a backbone of its own, unless one was given."""
        columns = {"Recipe": row["recipe"]} if "recipe" in row else {}
        if len({run.get("backbone") for run in self.runs}) > 1:
            columns["Backbone"] = self._run_of(row)["backbone"]
        return columns

    def _score_title(self, row: dict[str, Any]) -> str:
        """Beside a recipe, "default" would read as the recipe of that name."""
        return "own" if "recipe" in row and row["score"] in OWN_SCORES else row["score"]

    def __str__(self) -> str:
        rows = self.rows()
        titles = list(self._origin(rows[0]))
        lines = [["OOD set", "Shots", *titles, "Score", *METRICS.values()]]
        for row in rows:
            figures = [_cell(row, metric) for metric in METRICS]
            if row["score"] != self._run_of(row)["score"]:
                figures[-1] = ""  # The label does not depend on the score.
            names = [row["set"], row["shots"], *self._origin(row).values(), self._score_title(row)]
            lines.append([*map(as_text, names), *figures])
        shifted = [["Shifted set", "OOD set", "Shots", *titles, *SHIFTED_METRICS.values()]]
        for row in self.shifted_rows():
            figures = [_cell(row, metric) for metric in SHIFTED_METRICS]
            names = [row["shifted"], row["set"], row["shots"], *self._origin(row).values()]
            shifted.append([*map(as_text, names), *figures])
        return "\n\n".join(_markdown(table) for table in (lines, shifted) if table[1:])

    def _repr_markdown_(self) -> str:
        return str(self)

    def to_json(self) -> str:
        """The `rows`, the `shifted_rows` and the `runs`, with a `format_version`."""
        tables = {"rows": self.rows(), "shifted_rows": self.shifted_rows()}
        return json.dumps({"format_version": BENCHMARK_VERSION, **tables, "runs": self.runs}, indent=2)

    def to_csv(self) -> str:
        """The `rows`, with a header. Any `shifted_rows` follow, and add their columns."""
        rows = [*self.rows(), *self.shifted_rows()]
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[0] | rows[-1]), lineterminator="\n")
        writer.writeheader()
        for row in rows:
            writer.writerow({key: as_cell(value) if isinstance(value, str) else value for key, value in row.items()})
        return text.getvalue()

    def save_plot(self, file: str | os.PathLike[str]) -> None:
        """Each score's AUROC, with its spread, for each number of shots.

        Args:
            file: Ends in .png, .svg or .pdf.
        """
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        from ..report.plots import COLOURS

        check_choice("kind of plot", Path(file).suffix.lower(), PLOT_SUFFIXES)
        rows = [
            row | {"score": ", ".join([*self._origin(row).values(), self._score_title(row)])} for row in self.rows()
        ]
        sets, counts, scores = (list(dict.fromkeys(row[key] for row in rows)) for key in ("set", "shots", "score"))
        with rc_context({"text.parse_math": False}):
            figure = Figure(figsize=(2.4 + 3.6 * len(sets), 1.4 + 0.3 * len(scores)), layout="constrained")
            for name, axes in zip(sets, figure.subplots(1, len(sets), sharey=True, squeeze=False)[0], strict=True):
                axes.set_prop_cycle(color=COLOURS)
                for place, count in enumerate(counts):
                    own = [row for row in rows if (row["set"], row["shots"]) == (name, count)]
                    heights = [scores.index(row["score"]) + 0.5 * ((place + 0.5) / len(counts) - 0.5) for row in own]
                    means, spreads = ([100 * row[key] for row in own] for key in ("auroc", "auroc_std"))
                    axes.errorbar(means, heights, xerr=spreads, fmt="o", label=f"{count}-shot")
                axes.set(title=name, xlabel="AUROC, %", ylim=(len(scores) - 0.5, -0.5))
                axes.set_yticks(range(len(scores)), scores)
                axes.grid(alpha=0.3)
            figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
            with replacing_file(file) as scratch:
                figure.savefig(scratch, dpi=150, format=scratch.suffix[1:] or "png")


def _over_seeds(metric: str, runs: list[dict[str, Any]]) -> dict[str, float | None]:
    values = [each[metric] for each in runs]
    if None in values:
        return {metric: None, f"{metric}_std": None}
    return {metric: mean(values), f"{metric}_std": stdev(values) if len(values) > 1 else 0.0}


def _cell(row: dict[str, Any], metric: str) -> str:
    return "" if row[metric] is None else f"{percent(row[metric])} ± {percent(row[f'{metric}_std'])}"


def _markdown(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in ruled)


def _figures(run: dict[str, Any]) -> dict[str, dict[str, dict[str, Any]]]:
    """By OOD set and score."""
    sets = {name: unknown["scores"] for name, unknown in run["ood"].items()}
    if not run.get("recipe") or len(sets) < 2:
        return sets
    average = {
        score: {metric: mean(each[score][metric] for each in sets.values()) for metric in ("auroc", "fpr_at_tpr")}
        for score in next(iter(sets.values()))
    }
    return sets | {"mean of the sets" if "mean" in sets else "mean": average}
