"""An export beside the model that it was made from."""

from collections.abc import Sequence

import numpy as np

from ..detection.prediction import Prediction
from ..text import percent


def comparison_text(source: Sequence[Prediction], export: Sequence[Prediction]) -> str:
    pairs = list(zip(source, export, strict=True))
    moves = np.abs([ours.id_score - theirs.id_score for ours, theirs in pairs])
    accepted = (f"{percent(sum(not each.is_ood for each in side) / len(side))}%" for side in (source, export))
    return (
        f"Same label: {sum(ours.label == theirs.label for ours, theirs in pairs)} of {len(pairs)} images\n"
        f"Same decision: {sum(ours.is_ood == theirs.is_ood for ours, theirs in pairs)} of {len(pairs)} images\n"
        f"Accepted by the original model and by the export: {' and '.join(accepted)}\n"
        f"Scores differ by {moves.mean():.2g} on average, and by {moves.max():.2g} at most"
    )
