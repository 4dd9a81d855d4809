"""What `drift` found: whether two batches differ, by how much, and what that does to the decisions."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..detection.shift import rejected_for_conditions
from ..images.decoding import source_name
from ..text import percent, printable, table
from .batches import Batch
from .two_samples import likeness, lowness, p_values, share_change, sizes

if TYPE_CHECKING:
    from ..report.findings import Findings

SUMMARY_VERSION = 1
CLASSES_PRINTED, CLASSES_SHOWN, EXAMPLES_PRINTED, EXAMPLES = 10, 200, 5, 16
TITLES = {"scores": "scores", "classes": "mix of classes", "features": "features", "group": "low-scoring group"}
CONDITIONS_CHANGED = (
    "Most of the new photos are rejected, though they clearly fall into the model's classes. So the cause is probably "
    "another camera, light or background, and not new things. Run `review` on these photos, and give its sheet to "
    "`update` with your answers."
)


class Drift:
    """What `drift` found. Print it for the verdict, what changed and by how much, and examples.

    In the summary, which `--json` writes, `sizes` says how large the change is. Its `scores` is the chance that a new
    photo scores under a reference photo, and its `features` is the AUROC with which the features tell the two sets
    apart. Both are about 0.5 without a change. Its `classes` is the share of photos that would need another label for
    the two mixes to agree. `rejected` has the share that is rejected in each set, and the change with its 95% interval.
    `asked` has the share that a certified model asks about, and `conditions_changed` says whether the camera, the
    light or the background has probably changed, which a log cannot show.
    """

    def __init__(
        self,
        class_names: Sequence[str],
        cut: float | None,
        usual: Batch,
        new: Batch,
        false_alarms: float,
        notes: Sequence[str] = (),
        title: str = "unnamed",
    ) -> None:
        self._title = title
        count = len(usual.scores)
        scores = np.append(usual.scores, new.scores)
        predicted = np.append(usual.labels, new.labels)
        kernel = None
        if usual.space is not None and new.space is not None:
            kernel = likeness(np.concatenate([usual.space, new.space]))
        is_new = np.arange(len(scores)) >= count
        low = lowness(scores)
        p = p_values(is_new, scores, predicted, kernel, false_alarms)
        usual_rejected, new_rejected = usual.rejected(cut), new.rejected(cut)
        rejected = None
        if usual_rejected is not None and new_rejected is not None:
            rejected = share_change(usual_rejected, new_rejected)

        def both(values: np.ndarray, middle: Callable[[np.ndarray], Any] = np.mean) -> dict[str, float]:
            return {"reference": float(middle(values[:count])), "new": float(middle(values[count:]))}

        shares = {class_names[k]: both(predicted == k) for k in np.unique(predicted)}
        # Examples are the photos that add most to the strongest finding.
        z = (is_new - is_new.mean()).astype(np.float32)
        blame = {"scores": low * np.sign(z @ low), "classes": np.bincount(predicted, z)[predicted]}
        if kernel is not None:
            weights = low if p["group"] <= p["features"] else 1
            blame["features"] = blame["group"] = weights * (kernel @ (z * weights))
        rows = np.argsort(-blame[min(reversed(p), key=p.__getitem__)][count:], kind="stable")
        drifted = min(p.values()) <= false_alarms
        rows = rows[: EXAMPLES * drifted].tolist()
        self._examples = [new.sources[row] for row in rows]
        self._has_pictures = new.has_pictures
        self._scores = (usual.scores, new.scores)
        self._cut = cut
        self._lower = bool(z @ low > 0)
        self._summary: dict[str, Any] = {
            "format_version": SUMMARY_VERSION,
            "drifted": drifted,
            "conditions_changed": rejected_for_conditions(new.signs),
            "false_alarms": false_alarms,
            "photos": {"reference": count, "new": len(new.scores)},
            "left_out": new.left_out,
            "tests": {name: {"p_value": value, "drifted": value <= false_alarms} for name, value in p.items()},
            "sizes": sizes(is_new, scores, predicted, kernel),
            "median_score": both(scores, np.median),
            "rejected": rejected,
            "asked": None if new.asked is None else {"reference": usual.asked, "new": new.asked},
            "classes": dict(sorted(shares.items(), key=lambda each: -abs(each[1]["new"] - each[1]["reference"]))),
            "examples": [
                {
                    "path": source_name(new.sources[row]) if new.has_pictures else new.sources[row],
                    "label": class_names[predicted[count + row]],
                    "id_score": float(scores[count + row]),
                    "is_ood": None if new_rejected is None else bool(new_rejected[row]),
                }
                for row in rows
            ],
            "warnings": list(notes),
        }

    @property
    def drifted(self) -> bool:
        """Whether the photos differ from the reference by more than chance explains."""
        return bool(self._summary["drifted"])

    def summary(self) -> dict[str, Any]:
        """The verdict, the tests and examples, as JSON. Shares run from 0 to 1; p-values allow for their number."""
        return dict(self._summary)

    def _sentences(self) -> list[str]:
        facts = self._summary
        (name, share), photos = next(iter(facts["classes"].items())), facts["photos"]
        findings = {
            "scores": f"The scores are {'lower' if self._lower else 'higher'} than in the reference.",
            "classes": f"The mix of classes has changed, most of all for {name!r}: from {percent(share['reference'])}% "
            f"to {percent(share['new'])}%.",
            "features": "The photos as a whole look different to the model.",
            "group": "The low-scoring photos differ from those of the reference. If the examples show one thing, it "
            "may be a look-alike, and `review` finds more of it.",
        }
        verdict = "have drifted" if self.drifted else "show no clear drift"
        advice = [CONDITIONS_CHANGED] if facts["conditions_changed"] else []
        return [
            f"These {photos['new']:,} photos {verdict} from the {photos['reference']:,} reference photos.",
            *(findings[test] for test, found in facts["tests"].items() if found["drifted"]),
            *advice,
            *self._sizes(),
            *self._effects(),
            f"Photos from the same source as the reference raise an alarm at most {100 * facts['false_alarms']:g}% of "
            "the time, over all the tests. A small change can go unnoticed.",
        ]

    def _sizes(self) -> Iterator[str]:
        size = self._summary["sizes"]
        yield (
            f"A new photo scores under a reference photo in {percent(size['scores'])}% of pairs, where 50% is no "
            f"change. The two mixes of classes differ in {percent(size['classes'])}% of the photos."
        )
        if "features" in size:
            yield f"The features tell new from reference photos with an AUROC of {percent(size['features'])}%."

    def _effects(self) -> Iterator[str]:
        rejected, asked = self._summary["rejected"], self._summary["asked"]
        if rejected:
            change = 100 * rejected["change"]
            low, high = (100 * each for each in rejected["interval"])
            yield (
                f"The model rejects {percent(rejected['new'])}% of them, and {percent(rejected['reference'])}% of the "
                f"reference: a change of {change:+.1f} points (95% interval {low:+.1f} to {high:+.1f})."
            )
        if asked:
            before = "" if asked["reference"] is None else f", and {percent(asked['reference'])}% of the reference"
            yield f"It asks about {percent(asked['new'])}% of them{before}."

    def _tables(self, most: int) -> dict[str, list[list[str]]]:
        tests, classes = self._summary["tests"], self._summary["classes"]
        found = [[TITLES[name], f"{t['p_value']:.3f}", "yes" if t["drifted"] else "no"] for name, t in tests.items()]
        shares = [[name, *map(percent, each.values())] for name, each in classes.items()][:most]
        first = "closest class" + f", {most} of {len(classes)}" * (len(classes) > most)
        return {
            "Tests": [["test", "p-value", "drifted"], *found],
            "Classes, largest change first": [[first, "reference %", "new %"], *shares],
        }

    def __str__(self) -> str:
        examples = [[_decision(each), each["path"]] for each in self._summary["examples"][:EXAMPLES_PRINTED]]
        tables = list(self._tables(CLASSES_PRINTED).values())
        if examples:
            tables.append([["decision", "example"], *examples])
        return "\n\n".join(["\n".join(map(printable, self._sentences())), *map(table, tables)])

    def save_report(self, file: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page, with the photos that show the change best.

        Args:
            file: Where it goes.
        """
        self._findings().write(Path(file), "Drift")

    def _repr_html_(self) -> str:
        return self._findings().for_notebook()

    def _findings(self) -> "Findings":
        from ..report.findings import Findings
        from ..report.plots import histogram
        from ..report.thumbnails import picture

        facts, (usual, new) = self._summary, self._scores
        pairs = zip(self._examples, facts["examples"], strict=True) if self._has_pictures else ()
        shown = [picture(source, _decision(each), f"score {each['id_score']:.3g}") for source, each in pairs]
        galleries = {"Photos that show the change best": (facts["photos"]["new"], shown)} if shown else {}
        plot, tables = histogram(usual, new, self._cut, ("reference", "new")), self._tables(CLASSES_SHOWN)
        models = {"Model": self._title}
        return Findings(self._sentences(), facts["warnings"], tables, galleries, {"Scores": plot}, models)


def _decision(example: dict[str, Any]) -> str:
    return f"unknown ({example['label']})" if example["is_ood"] else str(example["label"])
