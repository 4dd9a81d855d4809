"""What an update did."""

import math
from dataclasses import dataclass, field

from ..detection.thresholds import Threshold
from ..errors import quoted
from ..text import printable

MOST_LISTED = 20
# A fall is real if chance would seldom give it, or, since a class may have few photos, if it is this large.
LARGE_SHARE, FEWEST_PHOTOS = 0.25, 2


@dataclass(frozen=True)
class Decision:
    """Of one of the photos that were given. Each is a class, or None for unknown."""

    image: str
    answer: str | None
    before: str | None
    after: str | None


@dataclass(frozen=True)
class ClassChange:
    """Of a class's photos that had no part in the fit: how many are labelled rightly and accepted."""

    name: str
    photos: int
    before: int
    after: int
    broken: int
    """How many were so before, and are no longer."""

    @property
    def is_worse(self) -> bool:
        lost = self.before - self.after
        moved = 2 * self.broken - lost
        return lost >= FEWEST_PHOTOS and (lost >= LARGE_SHARE * self.photos or lost > 2 * math.sqrt(moved))

    def __str__(self) -> str:
        shares = " -> ".join(f"{count / self.photos:.0%}" for count in (self.before, self.after))
        return f"{self.name}: {shares} ({self.before} -> {self.after} of {self.photos})"


@dataclass(frozen=True)
class Change:
    """Classes, threshold and decisions, before and after. `print` it."""

    classes_before: list[str]
    classes_after: list[str]
    threshold_before: Threshold | None
    threshold_after: Threshold | None
    decisions: list[Decision]
    held_out: int
    """The size of the model's calibration set."""
    held_out_changed: int
    """How many of those photos are now decided otherwise."""
    contradictions: list[str]
    notes: list[str]
    renamed: dict[str, str] = field(default_factory=dict)
    forgotten: int = 0
    """How many photos."""
    by_class: list[ClassChange] = field(default_factory=list)
    """Each class's `name`, its `photos`, and how many are right and accepted `before` and `after`. Worst first."""

    @property
    def added(self) -> list[str]:
        before = {self.renamed.get(name, name) for name in self.classes_before}
        return [name for name in self.classes_after if name not in before]

    @property
    def removed(self) -> list[str]:
        return [name for name in self.classes_before if self.renamed.get(name, name) not in self.classes_after]

    def __str__(self) -> str:
        classes = [f"Classes: {len(self.classes_before)} -> {len(self.classes_after)}"]
        classes += [
            f"{verb} {quoted(names, 10)}" for verb, names in (("added", self.added), ("retired", self.removed)) if names
        ]
        lines = ["; ".join([*classes, *(f"renamed {old!r} to {new!r}" for old, new in self.renamed.items())])]
        lines += [f"Photos forgotten: {self.forgotten}"] * (self.forgotten > 0)
        if self.decisions:
            before = sum(each.before == each.answer for each in self.decisions)
            after = sum(each.after == each.answer for each in self.decisions)
            lines.append(
                f"Photos learned: {len(self.decisions)}. Of those, the default score decides as you answered: "
                f"{before} -> {after}"
            )
            changed = [each for each in self.decisions if each.before != each.after]
            lines += _listed([f"{d.image}: {d.before or 'unknown'} -> {d.after or 'unknown'}" for d in changed])
        if self.held_out:
            lines.append(f"Held-out photos now decided otherwise: {self.held_out_changed} of {self.held_out}")
        if self.by_class:
            lines.append("How many of each class's photos are accepted with the right label when not learned:")
            lines += _listed([f"{each}{', worse' * each.is_worse}" for each in self.by_class])
        values = (
            "none" if each is None else f"{each.value:.4g}" for each in (self.threshold_before, self.threshold_after)
        )
        lines.append(
            f"Threshold: {' -> '.join(values)}. {self.threshold_after.promise() if self.threshold_after else ''}"
        )
        return "\n".join(
            map(printable, [*lines, *self.notes, *(f"Contradiction: {each}" for each in self.contradictions)])
        )


def _listed(lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - MOST_LISTED} more"] * (len(lines) > MOST_LISTED)
    return [f"  {line}" for line in [*lines[:MOST_LISTED], *more]]
