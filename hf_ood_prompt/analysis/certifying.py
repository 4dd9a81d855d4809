"""Certifying a precision, by Learn then Test (Angelopoulos et al., 2021) with exact binomial bounds.

The candidates accept the surest tenth, two tenths, and so on, of the photos that are not rejected. Those above a given
rank are a random sample of all that are so sure, so each has a Clopper-Pearson bound on its precision. The risk is
split among the candidates (Bonferroni), and the largest that passes is taken.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.stats import beta

from ..detection.certificate import Certificate
from ..errors import InputError
from ..text import percent

RISK = 0.1
CANDIDATES = 10
MOST_GROWTH = 100


def check_precision(precision: float, unknown_share: float | None) -> None:
    if not 0 < precision < 1:
        raise InputError(f"precision is a share between 0 and 1, such as 0.95, not {precision}.")
    if unknown_share is not None and not 0 <= unknown_share < 1:
        raise InputError(f"unknown_share is a share from 0 to under 1, such as 0.1, not {unknown_share}.")


def mixed(is_unknown: np.ndarray, share: float | None) -> np.ndarray:
    """The rows of the largest seeded sample with that share of unknown photos; with None, all."""
    if share is None:
        return np.arange(len(is_unknown))
    pools, shares = (np.flatnonzero(~is_unknown), np.flatnonzero(is_unknown)), (1 - share, share)
    if share and not len(pools[1]):
        raise InputError("unknown_share needs photos of unknown things. Give some with --unknown.")
    total = int(min(len(pool) / own for pool, own in zip(pools, shares, strict=True) if own) + 1e-9)
    unknown, rng = min(math.ceil(total * share - 1e-9), len(pools[1])), np.random.default_rng(0)
    return np.concatenate([rng.permutation(pools[0])[: total - unknown], rng.permutation(pools[1])[:unknown]])


def _candidates(count: int, precision: float) -> tuple[np.ndarray, np.ndarray]:
    """How many of the surest each accepts, and its share of the risk. They depend on the count alone."""
    counts = np.unique(np.linspace(0, count, CANDIDATES + 1).astype(int))[1:-1]
    # Too few could not pass even without a mistake, and would only use up risk.
    while len(counts) and precision ** counts[0] > RISK / 2 / len(counts):
        counts = counts[1:]
    risks = [RISK / 2 / len(counts)] * len(counts) if len(counts) else []
    return np.append(counts, count), np.append(risks, RISK - sum(risks))


def _lower_bounds(right: np.ndarray, accepted: np.ndarray, risks: np.ndarray) -> np.ndarray:
    return np.where(right > 0, beta.ppf(risks, np.maximum(right, 1e-9), accepted - right + 1), 0)


def _tested(sureness: np.ndarray, right: np.ndarray, precision: float) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's bar, and the bound on its precision."""
    counts, risks = _candidates(len(right), precision)
    bars = np.append(np.sort(sureness)[::-1], -1.0)[counts]
    accepted = sureness > bars[:, None]
    return bars, _lower_bounds((accepted & right).sum(1), accepted.sum(1), risks)


def certify(rule: Certificate, sureness: np.ndarray, right: np.ndarray, rejected: np.ndarray) -> Certificate:
    """`rule` with its bar. An unknown photo is never `right`."""
    total, sureness, right = len(right), sureness[~rejected], right[~rejected]
    bars, bounds = _tested(sureness, right, rule.precision)
    if not (passed := bars[bounds >= rule.precision]).size:
        raise InputError(_shortfall(sureness, right, total, rule.precision))
    asked = int((sureness <= passed.min()).sum())
    return replace(rule, bar=float(passed.min()), photos=total, automatic=1 - asked / total)


def _shortfall(sureness: np.ndarray, right: np.ndarray, total: int, precision: float) -> str:
    lower = (share / 100 for share in range(math.ceil(100 * precision) - 1, 0, -1))
    now = next((share for share in lower if _tested(sureness, right, share)[1].max() >= share), None)
    right_so_far = np.append(0, right[np.argsort(-sureness, kind="stable")].cumsum())

    def would_pass(growth: float) -> bool:
        counts, risks = _candidates(round(growth * len(right)), precision)
        mistakes = counts - growth * np.interp(counts / growth, np.arange(len(right) + 1), right_so_far)
        return bool((_lower_bounds(counts - mistakes.round(6), counts, risks) >= precision).any())

    growth = next(filter(would_pass, np.geomspace(1.02, MOST_GROWTH, 200)), None)
    more = (
        f"It would take about {math.ceil((growth - 1) * total):,} more photos like these."
        if growth
        else "More photos are unlikely to help, since even the surest answers are wrong too often. Improve the model."
    )
    can = f"They can certify {now:.0%} now." if now else "They can certify nothing yet."
    return (
        f"These {total} photos cannot certify a precision of {percent(precision)}%. {can} {more} Nothing was changed."
    )
