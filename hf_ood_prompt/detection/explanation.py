"""Why a detector decided as it did."""

from dataclasses import asdict, dataclass
from typing import Any

from ..text import printable


@dataclass(frozen=True)
class Ranked:
    label: str
    confidence: float


@dataclass(frozen=True)
class Nearest:
    """The training photo that is most like the image."""

    label: str
    similarity: float
    """The cosine of the two embeddings."""
    path: str | None
    """Where it lay when it was learned on this machine. A saved model holds no paths."""


@dataclass(frozen=True)
class Against:
    """What lowered the score most."""

    kind: str
    """"look-alike word", "negative word" or "outlier"."""
    name: str
    """The word; or the outlier's path, its retired class, or its number."""


@dataclass(frozen=True)
class Explanation:
    """The fields of `Prediction`, and what lies behind them."""

    label: str
    confidence: float
    id_score: float
    is_ood: bool | None
    top: list[Ranked]
    """The best classes. The first is `label`."""
    margin: float | None
    """The score less the threshold: under 0, the image is rejected."""
    terms: dict[str, float]
    """Each term's share of the score. They sum to `id_score`."""
    nearest: Nearest | None
    against: Against | None

    def to_dict(self) -> dict[str, Any]:
        """As JSON."""
        return asdict(self)

    def __str__(self) -> str:
        verdict = f"unknown (closest: {self.label})" if self.is_ood else self.label
        return "\n  ".join([printable(verdict), ranking_text(self.top), *self.reasons()])

    def reasons(self) -> list[str]:
        """In lines of words."""
        margin = (
            ""
            if self.margin is None
            else f", {abs(self.margin):.2f} {'under' if self.is_ood else 'over'} the threshold"
        )
        terms = ", ".join(f"{name} {value:+.2f}" for name, value in self.terms.items() if abs(value) >= 0.005)
        lines = [f"score {self.id_score:.2f}{margin}: {terms}"]
        if nearest := self.nearest:
            lines.append(f"nearest shot: {nearest.label}, cosine {nearest.similarity:.3f} {nearest.path or ''}".strip())
        if self.against:
            lines.append(f"counted against it: the {self.against.kind} {self.against.name!r}")
        return [printable(line) for line in lines]


def ranking_text(top: list[Ranked]) -> str:
    return printable(", ".join(f"{each.label} {each.confidence:.3f}" for each in top))
