"""Whether unlabelled photos have drifted from those that a model was calibrated on."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..detection.detector import Detector
from ..detection.head import DEFAULT, ROWS_AT_ONCE, Head
from ..detection.reference import Reference
from ..embedding.embedder import Subset
from ..embedding.image_set import ImageSet, opened_table
from ..errors import InputError, quoted, warn
from ..images.decoding import ImageSource, source_name
from ..images.sources import Images, image_sources
from ..text import percent, printable, table
from .calibration import NewPhotos
from .paired import FALSE_ALARMS, check_false_alarms
from .two_samples import likeness, lowness, p_values

SUMMARY_VERSION = 1
# The tests hold a matrix of all pairs, so larger sets are sampled.
FEWEST_REFERENCE, MOST_PHOTOS = 19, 2_000
CLASSES_PRINTED, CLASSES_SHOWN, EXAMPLES_PRINTED, EXAMPLES = 10, 200, 5, 16
TITLES = {"scores": "scores", "classes": "mix of classes", "features": "features", "group": "low-scoring group"}


class Drift:
    """What `drift` found. Print it for the verdict, what changed, and examples."""

    def __init__(
        self,
        head: Head,
        class_names: Sequence[str],
        reference: Tensor | Reference,
        features: Tensor,
        sources: Sequence[ImageSource],
        false_alarms: float,
        notes: Sequence[str] = (),
    ) -> None:
        cut = None if head.patch_score else head.threshold_value(DEFAULT)
        if isinstance(reference, Reference):
            count, kernel = len(reference.scores), None
            new = head.predict(features)
            scores = np.append(reference.scores, new.scores.numpy())
            predicted = np.append(reference.labels, new.labels.numpy())
        else:
            count = len(reference)
            pooled = torch.cat([reference, features])
            predicted, _, scores = (each.numpy() for each in head.predict(pooled))
            kernel = likeness(torch.cat([head.similarity_space(rows) for rows in pooled.split(ROWS_AT_ONCE)]).numpy())
        is_new, low = np.arange(len(scores)) >= count, lowness(scores)
        p = p_values(is_new, scores, predicted, kernel, false_alarms)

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
        self._examples, self._scores, self._cut = [sources[row] for row in rows], np.split(scores, [count]), cut
        self._lower = bool(z @ low > 0)
        self._summary: dict[str, Any] = {
            "format_version": SUMMARY_VERSION,
            "drifted": drifted,
            "false_alarms": false_alarms,
            "photos": {"reference": count, "new": len(features)},
            "tests": {name: {"p_value": value, "drifted": value <= false_alarms} for name, value in p.items()},
            "median_score": both(scores, np.median),
            "rejected": None if cut is None else both(scores < cut),
            "classes": dict(sorted(shares.items(), key=lambda each: -abs(each[1]["new"] - each[1]["reference"]))),
            "examples": [
                {
                    "path": source_name(sources[row]),
                    "label": class_names[predicted[count + row]],
                    "id_score": float(scores[count + row]),
                    "is_ood": None if cut is None else bool(scores[count + row] < cut),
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
        (name, share), photos, rejected = next(iter(facts["classes"].items())), facts["photos"], facts["rejected"]
        findings = {
            "scores": f"The scores are {'lower' if self._lower else 'higher'} than in the reference.",
            "classes": f"The mix of classes has changed, most of all for {name!r}: from {percent(share['reference'])}% "
            f"to {percent(share['new'])}%.",
            "features": "The photos as a whole look different to the model.",
            "group": "The low-scoring photos differ from those of the reference. If the examples show one thing, it "
            "may be a look-alike, and `review` finds more of it.",
        }
        verdict = "have drifted" if self.drifted else "show no clear drift"
        rates = rejected and [percent(rejected[each]) for each in ("new", "reference")]
        return [
            f"These {photos['new']:,} photos {verdict} from the {photos['reference']:,} reference photos.",
            *(findings[test] for test, found in facts["tests"].items() if found["drifted"]),
            *(["The model rejects {}% of them, and {}% of the reference.".format(*rates)] if rates else []),
            f"Photos from the same source as the reference raise an alarm at most {100 * facts['false_alarms']:g}% of "
            "the time, over all the tests. A small change can go unnoticed.",
        ]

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
        tables = [*self._tables(CLASSES_PRINTED).values(), *([[["decision", "example"], *examples]] * self.drifted)]
        return "\n\n".join(["\n".join(map(printable, self._sentences())), *map(table, tables)])

    def save_report(self, file: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page, with the photos that show the change best.

        Args:
            file: Where it goes.
        """
        from ..report.plots import histogram
        from .findings import picture, write_findings

        facts, (usual, new) = self._summary, self._scores
        pairs = zip(self._examples, facts["examples"], strict=True)
        shown = [picture(source, _decision(each), f"score {each['id_score']:.3g}") for source, each in pairs]
        galleries = {"Photos that show the change best": (facts["photos"]["new"], shown)} if shown else {}
        plot, tables = histogram(usual, new, self._cut, ("reference", "new")), self._tables(CLASSES_SHOWN)
        write_findings(Path(file), "Drift", self._sentences(), facts["warnings"], tables, galleries, Scores=plot)


def _decision(example: dict[str, Any]) -> str:
    return f"unknown ({example['label']})" if example["is_ood"] else str(example["label"])


def drift(
    model: Detector[Any], images: Images, *, reference: Images | None = None, false_alarms: float = FALSE_ALARMS
) -> Drift:
    """Test, without labels, whether photos differ from the calibration photos: in scores, classes or features.

    Unreadable files and photos that were trained on are left out, and copies count once. Of more than 2,000 photos, a
    random 2,000 are tested.

    Args:
        model: From `load_model` or `fit`.
        images: Recent photos: paths, folders, PIL images, arrays, open files, or a data set.
        reference: Usual photos that were not trained on, in place of the calibration photos. A long-tail model needs
            them.
        false_alarms: How often, at most, photos from the same source as the reference may be said to have drifted.

    Returns:
        What changed, and in `drifted` whether anything did.

    Raises:
        InputError: The reference has fewer than 19 photos, or none of the images is new and readable.
    """
    check_false_alarms(false_alarms)
    if not isinstance(model, Detector):
        raise InputError("drift needs a detector from load_model or fit. For an export, give the saved model.")
    head = model._current_head()
    notes: list[str] = []
    usual: Tensor | Reference
    if reference is not None:
        given = _new_photos(model, reference, "reference photos", notes)
        usual, digests = given.features, given.digests
        if len(usual) < FEWEST_REFERENCE:
            raise InputError(
                f"The reference has {len(usual)} new photos, and drift needs {FEWEST_REFERENCE}. Add some."
            )
    else:
        usual, digests = _own_reference(model, notes)
    if head.patch_score:
        notes.append("The scores here are those of whole images, without the patches that `predict` also uses.")
    new = _new_photos(model, images, "photos", notes)
    if shared := len(set(digests) & set(new.digests)):
        notes.append(f"{shared} of these photos are in the reference too, which makes a change harder to see.")
    for note in notes:
        warn(note)
    return Drift(head, model.class_names, usual, new.features, new.sources, false_alarms, notes)


def _own_reference(model: Detector[Any], notes: list[str]) -> tuple[Tensor | Reference, list[str]]:
    """The calibration photos' features and digests; or without the examples, how those photos are decided."""
    reference, held_out = model.head.reference, model._memory.held_out()
    count = len(reference.scores) if reference else 0
    if count < FEWEST_REFERENCE:
        raise InputError(
            f"The model has {count} calibration photos, and drift needs {FEWEST_REFERENCE}. Run `calibrate` "
            "on usual photos that it was not trained on, or give them with --reference."
        )
    if not reference.is_fair:
        notes.append("Updates took out some calibration photos, so false alarms may be more common.")
    if lacking := [name for k, name in enumerate(model.class_names) if k not in reference.labels]:
        notes.append(f"The model labels no calibration photo as {quoted(lacking)}, so such photos count as a change.")
    if held_out and len(held_out.digests) >= FEWEST_REFERENCE:
        return held_out
    notes.append(
        "The model has no features of its calibration photos, so only the scores and the mix of classes are tested. "
        "To test the features too, give usual photos with --reference."
    )
    return reference, []


def _new_photos(model: Detector[Any], images: Images, name: str, notes: list[str]) -> NewPhotos:
    sources = image_sources(opened_table(images))
    if len(sources) > MOST_PHOTOS:
        notes.append(f"Of the {len(sources):,} {name}, a random {MOST_PHOTOS:,} were tested.")
        sources = Subset(sources, np.sort(np.random.default_rng(0).choice(len(sources), MOST_PHOTOS, replace=False)))
    photos = ImageSet.of(sources, name, skip_unreadable=True)
    new = NewPhotos.among(photos, model._memory, model.embedder(), misled="the test")
    if not len(new.features):
        raise InputError(f"All these {name} were trained on. Give ones that the model has not seen.")
    return new
