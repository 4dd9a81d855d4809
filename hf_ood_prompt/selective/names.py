"""The class names as evidence beside the attributes. For each candidate k:

    lead_k  = max(0, logit(x, name_k) - logit(x, a contentless prompt) - margin)
    score_k = lead_k + attribute_weight * cos(x's attributes, the class's)

A code, or a name that the backbone does not know, leads by nothing, and then the attributes decide as they would alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..backbones.base import TEMPLATE, Backbone
from ..data.labels import class_texts
from ..metrics.selective import aurcc
from .head import Reading

MARGIN_LOGITS = 3.0
ATTRIBUTE_WEIGHTS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)


def name_directions(backbone: Backbone, names: Sequence[str]) -> np.ndarray:
    """[D, K]: an embedding times this is how many logits each name is ahead of a contentless prompt."""
    texts = backbone.embed_names(class_texts(names, {}), TEMPLATE)
    return (backbone.scale * (texts - backbone.embed_null_prompt()).T).double().numpy()


def _ranked(reading: Reading, leads: np.ndarray, weight: float) -> tuple[np.ndarray, np.ndarray]:
    """Each image's class, and how far its score is ahead of the next, or of 0 for a single candidate."""
    scores = leads + weight * reading.cosines
    ordered = np.sort(scores)
    return scores.argmax(1), ordered[:, -1] - (ordered[:, -2] if scores.shape[1] > 1 else 0)


@dataclass
class NameEvidence:
    margin: float
    attribute_weight: float
    gaps: np.ndarray
    """Between the two best scores, on held-out seen classes, sorted."""
    confidences: np.ndarray
    """Of the attributes alone on the same photos, sorted."""

    def answer(self, reading: Reading, ahead: np.ndarray, mix: float) -> tuple[np.ndarray, np.ndarray]:
        """Classes and confidences, from `ahead` [N, K] of `name_directions`.

        A gap becomes the attributes' confidence of the same rank, so that one threshold serves names and codes. It
        counts as far as some name speaks.
        """
        leads = (ahead - self.margin).clip(min=0)
        labels, gaps = _ranked(reading, leads, self.attribute_weight)
        say = (leads.max(1) / self.margin).clip(max=1)
        return labels, say * np.interp(gaps, self.gaps, self.confidences) + (1 - say) * reading.confidence(mix)


def fit_names(trials: Sequence[tuple[Reading, np.ndarray, np.ndarray]], mix: float) -> NameEvidence:
    """From each fold's reading, its `ahead`, and its photos' classes: the weight with the lowest AURCC."""
    confidences = np.sort(np.concatenate([reading.confidence(mix) for reading, _, _ in trials]))

    def with_weight(weight: float) -> NameEvidence:
        gaps = [_ranked(reading, (ahead - MARGIN_LOGITS).clip(min=0), weight)[1] for reading, ahead, _ in trials]
        return NameEvidence(MARGIN_LOGITS, weight, np.sort(np.concatenate(gaps)), confidences)

    def area(names: NameEvidence) -> float:
        answers = ((*names.answer(reading, ahead, mix), truth) for reading, ahead, truth in trials)
        return sum(aurcc(confidence, labels == truth) for labels, confidence, truth in answers)

    return min(map(with_weight, ATTRIBUTE_WEIGHTS), key=area)
