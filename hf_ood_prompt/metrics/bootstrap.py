"""Seeded 95% percentile intervals. They cover the draw of the test images, not that of the training shots."""

import numpy as np

RESAMPLES = 1000


def share_interval(hits: np.ndarray) -> list[float]:
    """Of the mean of booleans, whose resampled sum is binomial."""
    return _interval(np.random.default_rng(0).binomial(len(hits), hits.mean(), RESAMPLES) / len(hits))


def detection_intervals(id_scores: np.ndarray, ood_scores: np.ndarray) -> dict[str, list[float]]:
    """Of AUROC and FPR95, resampling each set. Scores are ranked once, so that a resample costs no sort."""
    values, ranks = np.unique(-np.concatenate([id_scores, ood_scores]), return_inverse=True)
    sets = np.split(ranks, [len(id_scores)])
    needed = -(-95 * len(id_scores) // 100)
    rng, aurocs, fprs = np.random.default_rng(0), [], []
    for _ in range(RESAMPLES):
        known, unknown = (np.bincount(rng.choice(set_, len(set_)), minlength=len(values)) for set_ in sets)
        known_accepted = known.cumsum()
        aurocs.append(unknown @ (known_accepted - known / 2) / len(id_scores) / len(ood_scores))
        fprs.append(unknown[: np.searchsorted(known_accepted, needed) + 1].sum() / len(ood_scores))
    return {"auroc": _interval(np.array(aurocs)), "fpr_at_tpr": _interval(np.array(fprs))}


def _interval(samples: np.ndarray) -> list[float]:
    return np.percentile(samples, [2.5, 97.5]).tolist()
