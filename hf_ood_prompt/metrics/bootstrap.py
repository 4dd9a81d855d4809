"""95% intervals that hold for small counts. They cover the draw of the test images, not that of the training shots."""

import numpy as np
from scipy.special import betaincinv

RESAMPLES = 1000


def share_interval(hits: np.ndarray) -> list[float]:
    """Of the mean of booleans: Clopper and Pearson's exact interval."""
    yes, no = int(hits.sum()), int((~hits).sum())
    return [float(betaincinv(yes, no + 1, 0.025)) if yes else 0.0, float(betaincinv(yes + 1, no, 0.975)) if no else 1.0]


def detection_intervals(id_scores: np.ndarray, ood_scores: np.ndarray) -> dict[str, list[float]]:
    """Of AUROC and FPR95, by a seeded Bayesian bootstrap. Scores are ranked once, so that a resample costs no sort.

    A plain bootstrap cannot imagine a mistake that it has not seen. So each set gets one more image, with the worst
    score for one end and the best for the other. For a share, this gives Clopper and Pearson's interval.
    """
    values, ranks = np.unique(-np.concatenate([id_scores, ood_scores]), return_inverse=True)
    sets, last = np.split(ranks + 1, [len(id_scores)]), len(values) + 1
    rng = np.random.default_rng(0)

    def resampled(*added: int) -> tuple[float, float]:
        known, unknown = (
            np.bincount(np.append(set_, rank), rng.dirichlet(np.ones(len(set_) + 1)), last + 1)
            for set_, rank in zip(sets, added, strict=True)
        )
        accepted = known.cumsum()
        return unknown @ (accepted - known / 2), unknown[: np.searchsorted(accepted, 0.95) + 1].sum()

    worst, best = (np.array([resampled(*added) for _ in range(RESAMPLES)]).T for added in ((last, 0), (0, last)))
    return {"auroc": _interval(worst[0], best[0]), "fpr_at_tpr": _interval(best[1], worst[1])}


def _interval(low: np.ndarray, high: np.ndarray) -> list[float]:
    return np.round([np.percentile(low, 2.5), np.percentile(high, 97.5)], 12).tolist()
