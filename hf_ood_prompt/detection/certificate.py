"""A certified precision. An export reads this, so it needs no torch."""

import math
from dataclasses import dataclass

from ..text import percent

ACCEPT, ASK, REJECT = "accept", "ask", "reject"


@dataclass(frozen=True)
class Certificate:
    """Answers whose sureness is over `bar` are accepted, and are right at least `precision` of the time.

    sureness = confidence * logistic((id_score - centre) / spread)
    """

    precision: float
    risk: float
    """The chance, over draws of the photos that it was set on, that this does not hold."""
    bar: float
    centre: float
    spread: float
    photos: int = 0
    """How many it was set on."""
    unknown_share: float = 0.0
    """The share of those that was of no class."""
    automatic: float = 0.0
    """The share of those that is accepted or rejected. The rest get the action "ask"."""

    def sureness(self, confidence: float, id_score: float) -> float:
        return confidence * (1 + math.tanh((id_score - self.centre) / self.spread / 2)) / 2

    def is_sure(self, confidence: float, id_score: float) -> bool:
        return self.sureness(confidence, id_score) > self.bar

    def promise(self) -> str:
        return (
            f"Accepted answers are right at least {100 * self.precision:.4g}% of the time. That is certified with "
            f"{1 - self.risk:.0%} confidence, for photos like the {self.photos} that it was set on, of which "
            f"{percent(self.unknown_share)}% were unknown. {percent(self.automatic)}% of those are decided "
            "automatically, and for the rest it asks."
        )
