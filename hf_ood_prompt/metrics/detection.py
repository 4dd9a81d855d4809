"""How well a score separates in-distribution (ID) inputs from the rest (OOD).

Scores are higher for ID, and a detector accepts when score >= threshold. Every result lies in 0..1.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from ..errors import InputError, check_choice

if TYPE_CHECKING:
    from torch import Tensor

Scores: TypeAlias = "ArrayLike | Tensor"


def auroc(id_scores: Scores, ood_scores: Scores) -> float:
    """P(ID score > OOD score), ties counting half.

    Args:
        id_scores: Of the in-distribution inputs.
        ood_scores: Of the others.

    Returns:
        From 0 to 1.

    Raises:
        InputError: A side is empty, or holds NaN.
    """
    return float(roc_auc_score(*_ranked(id_scores, ood_scores)))


def aupr_in(id_scores: Scores, ood_scores: Scores) -> float:
    """Average precision with ID as the positive class.

    Args:
        id_scores: Of the in-distribution inputs.
        ood_scores: Of the others.

    Returns:
        From 0 to 1.

    Raises:
        InputError: A side is empty, or holds NaN.
    """
    return _average_precision(*_ranked(id_scores, ood_scores))


def aupr_out(id_scores: Scores, ood_scores: Scores) -> float:
    """Average precision with OOD as the positive class and the scores negated.

    Args:
        id_scores: Of the in-distribution inputs.
        ood_scores: Of the others.

    Returns:
        From 0 to 1.

    Raises:
        InputError: A side is empty, or holds NaN.
    """
    is_id, ranks = _ranked(id_scores, ood_scores)
    return _average_precision(~is_id, -ranks)


def fpr_at_tpr(id_scores: Scores, ood_scores: Scores, tpr: float = 0.95, positive: str = "id") -> float:
    """The share of OOD inputs accepted at the highest threshold that accepts at least `tpr` of the ID inputs.

    With `positive="ood"`, as in OpenOOD: the share of ID inputs rejected when at least `tpr` of the OOD inputs are.

    Args:
        id_scores: Of the in-distribution inputs.
        ood_scores: Of the others.
        tpr: The share of the positive class to get right.
        positive: "id" or "ood".

    Returns:
        From 0 to 1.

    Raises:
        InputError: A side is empty, or holds NaN.
    """
    check_choice("positive class", positive, ("id", "ood"))
    if not 0 < tpr <= 1:
        raise InputError(f"tpr must be above 0 and at most 1, such as 0.95, not {tpr!r}.")
    is_id, ranks = _ranked(id_scores, ood_scores)
    fprs, tprs = _roc(is_id, ranks) if positive == "id" else _roc(~is_id, -ranks)
    # The slack lets 3 of 10 meet a target computed as 1 - 0.7, which is 0.30000000000000004.
    return float(fprs[np.argmax(tprs >= float(tpr) * (1 - 1e-12))])


def detection_error(id_scores: Scores, ood_scores: Scores) -> float:
    """The minimum over thresholds of (1 - TPR + FPR) / 2.

    Args:
        id_scores: Of the in-distribution inputs.
        ood_scores: Of the others.

    Returns:
        From 0 to 1.

    Raises:
        InputError: A side is empty, or holds NaN.
    """
    fpr, tpr = roc_points(id_scores, ood_scores)
    return float(np.min(1 - tpr + fpr) / 2)


def roc_points(id_scores: Scores, ood_scores: Scores) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """(FPR, TPR) with ID as positive: (0, 0), then one point for each distinct score, ending at (1, 1).

    Args:
        id_scores: Of the in-distribution inputs.
        ood_scores: Of the others.

    Returns:
        Two arrays.

    Raises:
        InputError: A side is empty, or holds NaN.
    """
    return _roc(*_ranked(id_scores, ood_scores))


def detection_metrics(
    id_scores: Scores, ood_scores: Scores, tpr: float = 0.95, positive: str = "id"
) -> dict[str, float]:
    """All five metrics by name. `tpr` and `positive` apply to `fpr_at_tpr` alone.

    Args:
        id_scores: Of the in-distribution inputs.
        ood_scores: Of the others.
        tpr: The share of the positive class to get right.
        positive: "id" or "ood".

    Returns:
        Each from 0 to 1.

    Raises:
        InputError: A side is empty, or holds NaN.
    """
    return {
        "auroc": auroc(id_scores, ood_scores),
        "aupr_in": aupr_in(id_scores, ood_scores),
        "aupr_out": aupr_out(id_scores, ood_scores),
        "fpr_at_tpr": fpr_at_tpr(id_scores, ood_scores, tpr, positive),
        "detection_error": detection_error(id_scores, ood_scores),
    }


def as_vector(what: str, values: Any) -> NDArray[np.float64]:
    """A list, array or tensor as a flat float64 array without NaN. `what` names it in an error."""
    try:
        vector = np.asarray(_without_tensors(values), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} must be numbers, one for each input: {error}") from error
    if vector.ndim != 1:
        raise InputError(f"The {what} must be a flat list with one number for each input, not of shape {vector.shape}.")
    if (missing := np.flatnonzero(np.isnan(vector))).size:
        raise InputError(
            f"The {what} hold NaN at {missing.size} of {vector.size} positions, first at {missing[0]}. "
            "Look for an overflow or a division by zero where they were computed."
        )
    return vector


def _without_tensors(values: Any) -> Any:
    # NumPy cannot read a tensor that is in bfloat16, on a GPU or part of a graph.
    if isinstance(values, list | tuple):
        return [value.tolist() if hasattr(value, "detach") else value for value in values]
    return values.tolist() if hasattr(values, "detach") else values


def _ranked(id_scores: Scores, ood_scores: Scores) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """Whether each input is ID, and its score's rank. Ranks keep order and ties; scikit-learn refuses infinities."""
    inside, outside = as_vector("ID scores", id_scores), as_vector("OOD scores", ood_scores)
    if not inside.size or not outside.size:
        raise InputError(
            f"Detection metrics need at least one ID and one OOD score, but got {inside.size} ID "
            f"and {outside.size} OOD."
        )
    _, ranks = np.unique(np.concatenate([inside, outside]), return_inverse=True)
    return np.arange(ranks.size) < inside.size, ranks


def _roc(is_positive: NDArray[np.bool_], ranks: NDArray[np.intp]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    # A point on a straight stretch may be the first to reach the wanted TPR, so none is dropped.
    fpr, tpr, _ = roc_curve(is_positive, ranks, drop_intermediate=False)
    return fpr, tpr


def _average_precision(is_positive: NDArray[np.bool_], ranks: NDArray[np.intp]) -> float:
    # The sum can round to just over 1.
    return min(1.0, float(average_precision_score(is_positive, ranks)))
