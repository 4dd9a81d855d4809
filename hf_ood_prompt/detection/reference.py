"""What `drift` compares with. An export carries this, so it needs no torch."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Reference:
    """How usual photos are decided, for `drift`. The two lists are sorted apart, so that no row is one photo's."""

    scores: list[float]
    labels: list[int]
    is_fair: bool = True
    """Whether the photos are a random sample."""

    @classmethod
    def of(cls, labels: Any, scores: Any, is_fair: bool = True) -> Self:
        """From [N] tensors or arrays."""
        return cls(sorted(scores.tolist()), sorted(labels.tolist()), is_fair)
