"""What follows from an image's score and confidence."""

from dataclasses import dataclass

from ..errors import warn
from .certificate import ACCEPT, ASK, REJECT, Certificate
from .explanation import Explanation
from .prediction import Prediction

# A person should look at a photo that is accepted under this confidence, or within this many spreads of the threshold.
LEAST_CONFIDENCE, LEAST_MARGIN = 0.6, 0.25


@dataclass(frozen=True)
class Rule:
    """One score with its threshold, and any certificate."""

    score: str
    threshold: float | None
    certificate: Certificate | None = None
    spread: float = 0.0
    """Of known photos' scores, where that is known."""

    def warn_if_incomplete(self) -> None:
        if self.threshold is None:
            warn(f"The score {self.score!r} has no threshold, so is_ood is left empty. Set one with `calibrate`.")

    def is_ood(self, id_score: float) -> bool | None:
        if self.threshold is None:
            return None
        return not id_score >= self.threshold  # NaN is rejected

    def action(self, result: Prediction | Explanation) -> str | None:
        if result.is_ood is None:
            return None
        if result.is_ood:
            return REJECT
        if self.certificate and not self.certificate.is_sure(result.confidence, result.id_score):
            return ASK
        return ACCEPT

    def is_unsure(self, result: Prediction | Explanation) -> bool:
        """Whether to show a person the doubt: the model asks, or the photo is near a border."""
        if self.action(result) == ASK:
            return True
        if self.threshold is not None and abs(result.id_score - self.threshold) < LEAST_MARGIN * self.spread:
            return True
        return not result.is_ood and result.confidence < LEAST_CONFIDENCE
