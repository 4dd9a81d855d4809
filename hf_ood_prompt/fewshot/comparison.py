"""A head beside the one that it replaces, on the photos that both hold."""

from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor

from ..detection.head import DEFAULT
from ..detection.thresholds import withdrawal
from ..errors import quoted
from ..images.decoding import source_name
from .answers import Answer, Answers
from .change import Change, ClassChange, Decision
from .examples import Examples
from .fit import Fitted
from .head import FewShotHead
from .memory import ExampleMemory
from .validation import Validation

# In 1 - cosine. Different answers for photos this close are more likely a slip than a real difference.
NEAR_COPY = 0.002


def decisions_of(head: FewShotHead, features: Tensor, renamed: Mapping[str, str] | None = None) -> list[Answer]:
    labels, _, scores = head.predict(features)
    return _decided(head, labels, scores, renamed or {})


def _decided(head: FewShotHead, labels: Tensor, scores: Tensor, renamed: Mapping[str, str]) -> list[Answer]:
    threshold, names = head.threshold_value(DEFAULT), [renamed.get(name, name) for name in head.classes]
    pairs = zip(labels.tolist(), scores.tolist(), strict=True)
    return [names[label] if threshold is None or score >= threshold else None for label, score in pairs]


def _on_calibration_set(head: FewShotHead, validation: Validation, renamed: Mapping[str, str]) -> list[Answer]:
    rows = slice(validation.calibration_count)
    return _decided(head, validation.predicted[rows], validation.scores[DEFAULT][rows], renamed)


def describe_change(
    old: Fitted, new: Fitted, calibration: Tensor, answers: Answers, renamed: dict[str, str], has_new_target: bool
) -> Change:
    """`calibration` has the new calibration set's features, with every part that the old head reads."""
    before, after = old.validated(), new.validated()
    if old.examples.calibration == new.examples.calibration:
        held_out_before = _on_calibration_set(old.head, before, renamed)
    else:
        held_out_before = decisions_of(old.head, calibration, renamed)
    held_out_after = _on_calibration_set(new.head, after, {})
    given = decisions_of(old.head, answers.features, renamed), decisions_of(new.head, answers.features)
    return Change(
        list(old.head.classes),
        list(new.head.classes),
        old.head.thresholds.get(DEFAULT),
        new.head.thresholds.get(DEFAULT),
        [Decision(*row) for row in zip(map(source_name, answers.sources), answers.labels, *given, strict=True)],
        len(calibration),
        sum(was != now for was, now in zip(held_out_before, held_out_after, strict=True)),
        _near_copies(new, answers),
        _notes(old.head, new.head, new.examples, has_new_target),
        renamed,
        by_class=_by_class(_outcomes(old, before, renamed), _outcomes(new, after, {})),
    )


def class_changes(old: Fitted, new: Fitted, renamed: Mapping[str, str]) -> list[ClassChange]:
    return _by_class(_outcomes(old, old.validated(), renamed), _outcomes(new, new.validated(), {}))


def _outcomes(fitted: Fitted, validation: Validation, renamed: Mapping[str, str]) -> dict[tuple[str, bytes], bool]:
    """Whether each photo is right and accepted, by its class and its embedding."""
    threshold = fitted.head.threshold_value(DEFAULT)
    good = validation.right if threshold is None else validation.right & (validation.scores[DEFAULT] >= threshold)
    # A class with a calibration set of its own needs no out-of-fold scores.
    covered = {photo.label for photo in validation.photos[: validation.calibration_count]}
    is_small = validation.calibration_count < len(validation.photos) and fitted.examples.calibration_is_labelled
    embeddings = fitted.examples.embeddings_of(validation.photos).numpy()
    return {
        (renamed.get(str(photo.label), str(photo.label)), embeddings[row].tobytes()): outcome
        for row, (photo, outcome) in enumerate(zip(validation.photos, good.tolist(), strict=True))
        if row < validation.calibration_count or is_small or photo.label not in covered
    }


def _by_class(before: dict[tuple[str, bytes], bool], after: dict[tuple[str, bytes], bool]) -> list[ClassChange]:
    pairs = defaultdict(list)
    for key in filter(before.__contains__, after):
        pairs[key[0]].append((before[key], after[key]))
    changes = [
        ClassChange(name, len(each), sum(a for a, _ in each), sum(b for _, b in each), sum(a > b for a, b in each))
        for name, each in pairs.items()
    ]
    return sorted(changes, key=lambda change: (change.after - change.before) / change.photos)


def _near_copies(fitted: Fitted, answers: Answers) -> list[str]:
    examples = fitted.examples
    closest = min(NEAR_COPY, ExampleMemory.of(fitted.head, examples).class_width() / 5)
    others, labels = examples.embeddings_of(examples.learned), examples.labels_of(examples.learned)
    return [
        f"{source_name(source)!r} ({label or 'unknown'}) is nearly the same as a photo with another answer. Check both."
        for source, label, own in zip(answers.sources, answers.labels, answers.identities.embeddings, strict=True)
        if ((1 - others @ own < closest) & (labels != examples.class_ids.get(label, -1))).any()
    ]


def _notes(old: FewShotHead, new: FewShotHead, examples: Examples, has_new_target: bool) -> list[str]:
    notes = []
    if old.follows_old_rules and not new.follows_old_rules:
        notes.append(
            "This model came from an earlier release, and was now fitted by today's rules. Its scores have moved by "
            "more than this change alone would move them."
        )
    before, after = old.thresholds.get(DEFAULT), new.thresholds.get(DEFAULT)
    if examples.calibration and not examples.calibration_is_fair:
        notes.append("Held-out photos were corrected or retired by a guess, so the rest are no random sample.")
    if lapsed := sorted(old.thresholds.keys() - new.thresholds.keys()):
        notes.append(f"The threshold of {quoted(lapsed)} has lapsed. `calibrate --score` sets it again.")
    notes += filter(None, [withdrawal(old.thresholds, new.thresholds)])
    if after and after.chosen and new.fusion is not old.fusion:
        notes.append("The threshold that you chose by hand stays, though the scores have moved. --tpr sets it anew.")
    if before and after and before.fpr is not None and after.fpr is None and not has_new_target:
        notes.append(
            "The unknown photos that the threshold was set on are gone, or no longer a fair sample. It now "
            f"aims to accept {100 * after.tpr:.4g}% of known photos. Run `calibrate --unknown` again."
        )
    if unshown := [name for name, count in zip(examples.classes, new.counts, strict=True) if not count]:
        notes.append(
            f"Known by name alone, with no guarantee: {quoted(unshown)}. An image is accepted as such a class if the "
            "name fits it clearly better than 'a photo of a thing' does. The name must also fit better than every "
            "negative word, and not much worse than any look-alike word."
        )
    return notes
