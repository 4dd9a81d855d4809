"""What an update did."""

from dataclasses import dataclass

from ..detection.thresholds import Threshold
from ..errors import quoted
from ..text import printable

MOST_LISTED = 20


@dataclass(frozen=True)
class Decision:
    """Of one of the photos that were given. Each is a class, or None for unknown."""

    image: str
    answer: str | None
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Change:
    """Classes, threshold and decisions, before and after. `print` it."""

    classes_before: list[str]
    classes_after: list[str]
    threshold_before: Threshold | None
    threshold_after: Threshold | None
    decisions: list[Decision]
    held_out: int
    """The model's own held-out photos that remain."""
    held_out_changed: int
    """How many of them are now decided otherwise."""
    contradictions: list[str]
    notes: list[str]

    @property
    def added(self) -> list[str]:
        return [name for name in self.classes_after if name not in self.classes_before]

    @property
    def removed(self) -> list[str]:
        return [name for name in self.classes_before if name not in self.classes_after]

    def __str__(self) -> str:
        classes = [f"Classes: {len(self.classes_before)} -> {len(self.classes_after)}"]
        classes += [
            f"{verb} {quoted(names, 10)}" for verb, names in (("added", self.added), ("retired", self.removed)) if names
        ]
        lines = ["; ".join(classes)]
        if self.decisions:
            before = sum(each.before == each.answer for each in self.decisions)
            after = sum(each.after == each.answer for each in self.decisions)
            lines.append(f"Photos learned: {len(self.decisions)}; decided as answered: {before} -> {after}")
            changed = [each for each in self.decisions if each.before != each.after]
            lines += [f"  {d.image}: {d.before or 'unknown'} -> {d.after or 'unknown'}" for d in changed[:MOST_LISTED]]
            lines += [f"  and {len(changed) - MOST_LISTED} more"] * (len(changed) > MOST_LISTED)
        if self.held_out:
            lines.append(f"Held-out photos now decided otherwise: {self.held_out_changed} of {self.held_out}")
        values = (
            "none" if each is None else f"{each.value:.4g}" for each in (self.threshold_before, self.threshold_after)
        )
        lines.append(
            f"Threshold: {' -> '.join(values)}. {self.threshold_after.promise() if self.threshold_after else ''}"
        )
        return "\n".join(
            map(printable, [*lines, *self.notes, *(f"Contradiction: {each}" for each in self.contradictions)])
        )
