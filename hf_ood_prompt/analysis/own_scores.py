"""The scores that an evaluation is asked for: the model's by name, and the user's own as functions."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from ..detection.head import DEFAULT, PIXEL_SCORES, Head
from ..errors import InputError

ScoreFunction: TypeAlias = Callable[[Tensor], ArrayLike]
"""From features [N, F], as `embed` gives them, to N numbers that are higher for known images."""
ScoreChoice: TypeAlias = str | Mapping[str, ScoreFunction] | Iterable[str | Mapping[str, ScoreFunction]] | None
FRAME_COLUMNS = ("set", "path", "known", "label", "predicted", "accepted")


def chosen_scores(choice: ScoreChoice, head: Head) -> tuple[list[str], dict[str, ScoreFunction]]:
    """All names, first that of the model's score that decides; and the user's functions."""
    names: list[str] = []
    own: dict[str, ScoreFunction] = {}
    for each in choice if isinstance(choice, Iterable) and not isinstance(choice, str | Mapping) else [choice]:
        if each is None or isinstance(each, str):
            names.append(head.score_name(each))
        elif isinstance(each, Mapping) and all(isinstance(key, str) and callable(each[key]) for key in each):
            own |= each
        else:
            raise InputError('A score is a name, or your own function with its name: score={"mine": function}.')
    if taken := own.keys() & {*head.scores(), *PIXEL_SCORES, *FRAME_COLUMNS}:
        raise InputError(f"The name {min(taken)!r} is taken. Give your score another.")
    return [*(names or [DEFAULT]), *own], own


def own_score(name: str, function: ScoreFunction, features: Tensor) -> np.ndarray:
    from ..metrics.detection import as_vector  # which `predict` does without

    scores = as_vector(f"scores of {name!r}", function(features.clone()))
    if len(scores) != len(features) or not np.isfinite(scores).all():
        raise InputError(f"The score {name!r} must give a finite number for each of {len(features)} rows of features.")
    return scores
