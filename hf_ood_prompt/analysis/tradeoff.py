"""What a threshold costs: the known photos that it keeps, against the unknown ones that it accepts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..detection.policy import FEWEST_LOOK_ALIKES
from ..text import percent
from .scored import ScoredSet, ScoredSets

KNOWN_KEPT = (0.5, 0.8, 0.9, 0.95, 0.99)
SHIFTED_KEPT = 0.95


def at_several_thresholds(sets: ScoredSets) -> list[dict[str, Any]]:
    """The strictest first: the saved one, and those that keep set shares of the known photos."""
    if not sets.unknown:
        return []

    def keeping(scored: ScoredSet, share: float) -> float:
        return float(np.quantile(scored.scores[sets.score], 1 - share, method="lower"))

    def accepted(scored: ScoredSet, value: float) -> float:
        return float((scored.scores[sets.score] >= value).mean())

    def by_name(named: Mapping[str, ScoredSet], value: float) -> dict[str, float]:
        return {name: accepted(scored, value) for name, scored in named.items()}

    saved = [sets.threshold.value] if sets.threshold else []
    values = {keeping(sets.known, share) for share in KNOWN_KEPT}
    values.update(keeping(scored, SHIFTED_KEPT) for scored in sets.shifted.values())
    return [
        {
            "value": value,
            "saved": value in saved,
            "id_accepted": accepted(sets.known, value),
            "shifted_accepted": by_name(sets.shifted, value),
            "ood_accepted": by_name(sets.unknown, value),
        }
        for value in sorted(values.union(saved), reverse=True)
    ]


def cost_of_lowering(old: float, new: float, unknown: np.ndarray | None, look_alikes: np.ndarray | None) -> str:
    """By the scores of `unknown` photos, or else by those of known photos with their own class removed."""

    def change(scores: np.ndarray) -> str:
        return f"{percent((scores >= old).mean())}% -> {percent((scores >= new).mean())}%"

    if unknown is not None:
        return f"The cost of the lower threshold, in unknown photos accepted: {change(unknown)} of {len(unknown)}."
    measure = "To measure it, run `evaluate` with --ood."
    if look_alikes is None or len(look_alikes) < FEWEST_LOOK_ALIKES:
        return f"A lower threshold also accepts more unknown things, and look-alikes first. {measure}"
    return (
        f"The cost of the lower threshold, in look-alikes accepted: {change(look_alikes)}. That is an estimate from "
        f"{len(look_alikes)} of the model's own photos, each scored as if its class were unknown. Real look-alikes "
        f"are often closer, and more of them pass. {measure}"
    )
