"""Whether a new model is better than an old one, on the same photos."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.labels import own_spelling
from ..detection.detector import Detector
from ..detection.memory import Seen
from ..embedding.copies import originals
from ..embedding.embedder import Subset
from ..embedding.image_set import ImageSet, with_unknown_apart
from ..errors import InputError, quoted, warn
from ..images.decoding import source_name
from ..images.sources import Images
from ..text import percent, printable, table
from .naming import model_title
from .overlap import known_among_unknown
from .paired import (
    FALSE_ALARMS,
    MOST_LOST,
    Difference,
    auroc_difference,
    check_false_alarms,
    fewest_changes,
    share_difference,
    verdicts,
)
from .summary import flattery

if TYPE_CHECKING:
    from ..report.findings import Findings

SUMMARY_VERSION = 1
CLASSES_PRINTED, CLASSES_SHOWN, PHOTOS_SHOWN = 15, 200, 16
# A loss of this size is no pass, even where the photos are too few to make it clear.
LARGE_LOSS = 0.2
TITLES = {"accuracy": "accuracy", "known_kept": "known kept", "unknown_accepted": "unknown accepted", "auroc": "AUROC"}
NO_THRESHOLD = "A model has no threshold, so what the two accept is not compared. Set one with `calibrate`."


@dataclass
class Decided:
    """One set as one model decides it."""

    labels: np.ndarray
    scores: np.ndarray
    accepted: np.ndarray
    seen: Seen


@dataclass
class Paired:
    """One set as both models decide it. The arrays are [2, photos], the old model first."""

    images: ImageSet
    predicted: np.ndarray
    scores: np.ndarray
    accepted: np.ndarray
    right: np.ndarray
    left_out: dict[str, int]
    """How many files were unreadable, trained on, or copies."""


class Comparison:
    """What `compare` found. Print it for the verdict and the figures."""

    def __init__(
        self,
        classes: list[str],
        sets: list[Paired],
        has_thresholds: bool,
        false_alarms: float,
        notes: list[str],
        titles: tuple[str, str],
    ) -> None:
        self._titles = titles
        self._classes, self._sets, self._has_thresholds = classes, sets, has_thresholds
        self._false_alarms, self._notes = false_alarms, notes
        found = list(self._differences())
        if not found:
            raise InputError("There is nothing to compare. Give photos with labels, and a set to reject with --ood.")
        self._figures: list[dict[str, Any]] = [
            _figure(*each) | {"verdict": verdict}
            for each, verdict in zip(found, verdicts([each[2] for each in found], false_alarms), strict=True)
        ]
        if len(sets) == 1:
            # Accepting everything keeps every known photo, so without unknown photos that is no gain.
            for figure in self._figures:
                if (figure["name"], figure["verdict"]) == ("known_kept", "better"):
                    figure["verdict"] = "unclear"
        labels = sets[0].images.labels
        present = () if labels is None else zip(*np.unique(labels, return_counts=True), strict=True)
        self._by_class: list[dict[str, Any]] = [
            {"name": classes[k], "photos": int(count), "figures": [_figure(*each) for each in self._differences(k)]}
            for k, count in present
        ]
        self._by_class.sort(key=lambda row: sum(each["change"] for each in row["figures"] if each["set"] is None))

    def _differences(self, label: int | None = None) -> Iterator[tuple[str, str | None, Difference]]:
        known, *unknown = self._sets
        rows = slice(None) if label is None else known.images.labels == label
        if known.images.labels is not None:
            yield "accuracy", None, share_difference(*(known.predicted == known.images.labels)[:, rows])
        if self._has_thresholds:
            yield "known_kept", None, share_difference(*(known.accepted & (known.scores > -np.inf))[:, rows])
        for each in unknown:
            if self._has_thresholds:
                old, new = each.accepted if label is None else each.accepted & (each.predicted == label)
                yield "unknown_accepted", each.images.name, share_difference(old, new, higher_is_better=False)
            yield "auroc", each.images.name, auroc_difference(known.scores[:, rows], each.scores)

    def _doubts(self) -> Iterator[str]:
        """The reasons why these photos cannot show that the new model is no worse."""
        known, *unknown = self._sets
        fewest = fewest_changes(len(self._figures), self._false_alarms)
        if not unknown:
            yield "No unknown photos were given, so a model that accepts everything would pass. Add some with --ood."
        relabelled = int((known.predicted[0] != known.predicted[1]).sum())
        if known.images.labels is None and relabelled >= fewest:
            yield f"The models give {relabelled} known photos different labels. Give the right ones, a folder a class."
        largest = max(unknown, key=lambda each: len(each.images.sources), default=None)
        for each in self._sets:
            count = len(each.images.sources)
            unreadable = each.left_out["unreadable"]
            files = count + sum(each.left_out.values())
            if unreadable > MOST_LOST * files:
                yield f"Of the {files:,} files of {each.images.name!r}, {unreadable:,} cannot be read. Replace them."
            if count < fewest and (each is known or each is largest):
                yield f"The set {each.images.name!r} has {count} usable photos, and it takes {fewest} to show any loss."
        for figure in self._figures:
            loss = figure["change"] if figure["name"] == "unknown_accepted" else -figure["change"]
            if loss > LARGE_LOSS:
                yield f"It is {percent(loss)} points worse in {_title(figure)}, which may be chance. Add photos."

    @property
    def worse(self) -> bool:
        """Whether the new model is clearly worse in any figure, even if it is better in another."""
        return any(figure["verdict"] == "worse" for figure in self._figures)

    def summary(self) -> dict[str, Any]:
        """The verdict, the figures and the photos that changed, as JSON. Shares run from 0 to 1."""
        found = {figure["verdict"] for figure in self._figures} - {"unclear"}
        return {
            "format_version": SUMMARY_VERSION,
            "worse": self.worse,
            "verdict": "mixed" if len(found) > 1 else next(iter(found), "unclear"),
            "false_alarms": self._false_alarms,
            "sets": [
                {"name": each.images.name, "photos": len(each.images.sources), "left_out": each.left_out}
                for each in self._sets
            ],
            "figures": self._figures,
            "classes": self._by_class,
            **{
                kind: [source_name(each.images.sources[row]) for each, row in rows]
                for kind, rows in self._changed().items()
            },
            "warnings": self._notes,
        }

    def _changed(self) -> dict[str, list[tuple[Paired, int]]]:
        return {
            kind: [(one, int(row)) for one in self._sets for row in np.flatnonzero(one.right[i] > one.right[1 - i])]
            for i, kind in enumerate(("broken", "fixed"))
        }

    def _sentences(self) -> list[str]:
        better, worse = (
            " and ".join(_title(each) for each in self._figures if each["verdict"] == verdict)
            for verdict in ("better", "worse")
        )
        found = [f"clearly {word} in {which}" for word, which in (("better", better), ("worse", worse)) if which]
        broken, fixed = map(len, self._changed().values())
        return [
            f"The new model is {', but '.join(found)}." if found else "These photos show no clear difference.",
            f"Of {sum(len(each.images.sources) for each in self._sets):,} photos, it fixes {fixed:,} and breaks "
            f"{broken:,}. A model that is no worse in any figure is called clearly worse at most "
            f"{100 * self._false_alarms:g}% of the time.",
            "Figures are in percent. Each 95% interval stands alone; the verdict allows for their number, so it is "
            "stricter. Classes do not enter the verdict one by one.",
        ]

    def _overall_table(self) -> list[list[str]]:
        rows = [[_title(f), percent(f["old"]), percent(f["new"]), _change(f), f["verdict"]] for f in self._figures]
        return [["figure", "old", "new", "change", "verdict"], *rows]

    def _class_table(self, most: int, set_name: str | None = None) -> list[list[str]]:
        """Of the known photos, or against one unknown set. All sets side by side would fit no page."""
        if not self._by_class:
            return []
        columns = [column for column, figure in enumerate(self._figures) if figure["set"] == set_name]
        rows = [
            [each["name"], str(each["photos"]), *(_change(each["figures"][column]) for column in columns)]
            for each in self._by_class[:most]
        ]
        first = f"class, worst {len(rows)} of {len(self._by_class)}" if len(self._by_class) > most else "class"
        return [[first, "photos", *(TITLES[self._figures[column]["name"]] for column in columns)], *rows]

    def __str__(self) -> str:
        tables = [table(rows) for rows in (self._overall_table(), self._class_table(CLASSES_PRINTED)) if rows]
        *opening, legend = map(printable, self._sentences())
        return "\n\n".join(["\n".join(opening), *tables, legend])

    def save_report(self, file: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page, with the photos that were fixed and broken.

        Args:
            file: Where it goes.
        """
        self._findings().write(Path(file), "The new model against the old")

    def _repr_html_(self) -> str:
        return self._findings().for_notebook()

    def _findings(self) -> "Findings":
        from ..report.findings import Findings
        from ..report.thumbnails import picture

        def shown(each: Paired, row: int) -> dict[str, Any]:
            old, new = (self._classes[each.predicted[i, row]] if each.accepted[i, row] else "rejected" for i in (0, 1))
            labels = each.images.labels
            truth = self._classes[labels[row]] if labels is not None else "known" if each is known else "unknown"
            return picture(each.images.sources[row], truth, f"old: {old}", f"new: {new}")

        known, galleries = self._sets[0], {}
        for kind, rows in self._changed().items():
            some = np.linspace(0, len(rows) - 1, min(len(rows), PHOTOS_SHOWN), dtype=int)
            galleries[f"{kind.capitalize()} photos"] = (len(rows), [shown(*rows[i]) for i in some])
        terms = (
            "Accuracy is the share of known photos with the right label, accepted or not. AUROC is the chance that a "
            "known photo scores above an unknown one. A class's unknown accepted counts those accepted as that class. "
            "A photo is right if it is accepted with its own label, or if it is unknown and rejected."
        )
        tables = {"Figures": self._overall_table(), "Changes by class, worst first": self._class_table(CLASSES_SHOWN)}
        for name in (each.images.name for each in self._sets[1:]):
            tables[f"The same classes against {name}"] = self._class_table(CLASSES_SHOWN, name)
        models = dict(zip(("Old model", "New model"), self._titles, strict=True))
        sentences = [*self._sentences(), terms]
        return Findings(sentences, self._notes, tables, galleries, models=models)


def _figure(name: str, set_name: str | None, difference: Difference) -> dict[str, Any]:
    return {"name": name, "set": set_name, **asdict(difference)}


def _title(figure: Mapping[str, Any]) -> str:
    return TITLES[figure["name"]] + (f" ({figure['set']})" if figure["set"] else "")


def _change(figure: Mapping[str, Any]) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * each for each in (figure["change"], *figure["interval"])))


def compare(
    old: Detector[Any],
    new: Detector[Any],
    id_images: Images,
    ood_images: Mapping[str, Images] | None = None,
    *,
    false_alarms: float = FALSE_ALARMS,
    skip_unreadable: bool = False,
) -> Comparison:
    """Measure two models on the same photos, each with its own default score and threshold.

    Classes are matched by name. A photo of a class that one model lacks counts as wrong there, in every figure.
    Photos that either model was trained on are left out, and copies count once.

    Args:
        old: The model in use, from `load_model` or `fit`.
        new: The one that may replace it. Its classes and backbone may differ.
        id_images: Photos of the known classes. With labels, they also give the accuracy.
        ood_images: Sets to reject, by name. Without one, the new model can fail but cannot pass.
        false_alarms: How often, at most, a model that is no worse in any figure may be called clearly worse.
        skip_unreadable: Count and skip corrupt images, instead of stopping.

    Returns:
        The changes, and in `worse` whether the new model is clearly worse.

    Raises:
        InputError: A label is a class of neither model, or an image cannot be read. Or the new model is not
            clearly worse, but the photos cannot show that all is well: too few are usable, or none is unknown.
    """
    check_false_alarms(false_alarms)
    if not (isinstance(old, Detector) and isinstance(new, Detector)):
        raise InputError("compare needs two detectors from load_model or fit. For an export, give the saved model.")
    spelled = [name if name in old.class_names else _spelled(name, old, new) for name in new.class_names]
    classes = list(dict.fromkeys([*old.class_names, *spelled]))
    if ood_images is not None and not isinstance(ood_images, Mapping):
        ood_images = {"ood": ood_images}
    id_images, ood_images = with_unknown_apart(id_images, ood_images or {}, classes)
    sets = [ImageSet.of(id_images, "id", classes, skip_unreadable)]
    sets += [ImageSet.of(images, name, None, skip_unreadable) for name, images in ood_images.items()]
    notes: list[str] = []
    for given, images in zip(ood_images.values(), sets[1:], strict=True):
        notes += known_among_unknown(given, images, old.class_names, spelled)
    before = [_decided("old", old, old.class_names, classes, images, notes) for images in sets]
    after = [_decided("new", new, spelled, classes, images, notes) for images in sets]
    has_thresholds = None not in (old.threshold, new.threshold)
    if not has_thresholds:
        notes.append(NO_THRESHOLD)
    if any(certified := [model._rule().certificate is not None for model in (old, new)]):
        notes.append("Photos that a model asks about count as accepted here, since only the thresholds are compared.")
        if not certified[1]:
            notes.append("The old model has a certified precision, and the new one never asks. Certify it too.")
    paired = [
        _paired(images, both, images is sets[0], has_thresholds, notes)
        for images, *both in zip(sets, before, after, strict=True)
    ]
    for note in notes:
        warn(note)
    found = Comparison(classes, paired, has_thresholds, false_alarms, notes, (model_title(old), model_title(new)))
    doubts = list(found._doubts())
    if (old.threshold is None) != (new.threshold is None):
        doubts.append(NO_THRESHOLD)
    if doubts and not found.worse:
        raise InputError("\n".join(["Cannot judge the new model.", *doubts]))
    return found


def _paired(images: ImageSet, both: list[Decided], is_known: bool, has_thresholds: bool, notes: list[str]) -> Paired:
    """Of the photos that are a fair test of both models."""
    trained_on = both[0].seen.trained_on | both[1].seen.trained_on
    if trained_on.all():
        raise InputError(f"All the photos of {images.name!r} were trained on. Give ones that neither model has seen.")
    is_first = originals(images.sketches, images.labels) == np.arange(len(trained_on))
    rows = np.flatnonzero(is_first & ~trained_on)
    if not len(rows):
        raise InputError(f"The set {images.name!r} has only training photos and their copies. Give other photos.")
    trained = int(trained_on.sum())
    copies = len(trained_on) - trained - len(rows)
    if trained:
        notes.append(f"{trained} photos of {images.name!r} were trained on by one of the models, and are left out.")
    if copies:
        notes.append(f"{copies} photos of {images.name!r} are copies of others, and count only once.")
    for age, each in zip(("old", "new"), both, strict=True):
        counts = {"calibrated_on": int(each.seen.calibrated_on[rows].sum())}
        notes += flattery(counts, None if is_known else images.name, f"the {age} model")

    labels = None if images.labels is None else images.labels[rows]
    predicted = np.stack([each.labels[rows] for each in both])
    scores = np.stack([each.scores[rows] for each in both])
    accepted = np.stack([each.accepted[rows] for each in both]) | (not has_thresholds)
    right = accepted if is_known else ~accepted
    if labels is not None:
        right = right & (predicted == labels)
    fair = ImageSet(images.name, Subset(images.sources, rows), labels, images.skipped)
    left_out = {"unreadable": images.skipped, "trained_on": trained, "copies": copies}
    return Paired(fair, predicted, scores, accepted, right, left_out)


def _spelled(name: str, old: Detector[Any], new: Detector[Any]) -> str:
    return own_spelling(name, [each for each in old.class_names if each not in new.class_names])


def _decided(
    age: str, model: Detector[Any], own: Sequence[str], classes: list[str], images: ImageSet, notes: list[str]
) -> Decided:
    head = model._current_head()
    ids = np.array([classes.index(name) for name in own])
    features = replace(images).features(model.embedder())  # A set keeps its features, and the backbones may differ.
    predicted = model._predicted(head, head.score_name(None), images.sources, features, use_cache=True)
    scores = predicted.scores.numpy()
    accepted = scores >= (-np.inf if model.threshold is None else model.threshold)
    if images.labels is not None and (lacking := ~np.isin(images.labels, ids)).any():
        names = quoted([classes[k] for k in np.unique(images.labels[lacking])])
        notes.append(f"The {age} model has no class {names}, so {lacking.sum()} photos count as wrong there.")
        scores = np.where(lacking, -np.inf, scores)
    return Decided(ids[predicted.labels.numpy()], scores, accepted, model._memory.seen(images.sources, features))
