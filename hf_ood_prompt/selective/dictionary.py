"""Defined and residual attributes by dictionary learning. Samples are columns, as in the formulas.

The objectives are a derivation in the style of LAD (Jiang et al., ICCV 2017), not Song et al.'s own equations: they
learn both kinds of attribute jointly, and here one stage follows the other. With features X, one-hot labels H and each
sample's class attributes D:

    stage 1:  |X - Q_d L|^2 + alpha |L - Q_l D|^2 + beta |H - U L|^2
    stage 2:  |E - Q_r R|^2 + delta |H - V R|^2 + eta (|R - W X|^2 + eps |W|^2),   E = X - Q_d L

Dictionary columns have norm at most 1. Every update minimises its block exactly, so neither objective can rise.
"""

from typing import NamedTuple

import numpy as np


class Defined(NamedTuple):
    to_attributes: np.ndarray  # [attributes, features]
    leftover: np.ndarray  # E
    objectives: list[float]


class Residual(NamedTuple):
    to_residual: np.ndarray  # W
    class_means: np.ndarray  # R_o
    objectives: list[float]


def ridge(A: np.ndarray, penalty: float) -> np.ndarray:
    """The matrix (A'A + penalty I)^-1 A', which takes a vector to its ridge coefficients."""
    return np.linalg.solve(A.T @ A + penalty * np.eye(A.shape[1]), A.T)


def sweep_dictionary(A: np.ndarray, Y: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """Lower |Y - A Z|^2 one column of A at a time."""
    atoms, targets, gram = A.T.copy(), Z @ Y.T, Z @ Z.T
    for j in np.flatnonzero(gram.diagonal() > 1e-12):
        u = atoms[j] + (targets[j] - gram[j] @ atoms) / gram[j, j]
        atoms[j] = u / max(1.0, float(np.linalg.norm(u)))
    return atoms.T


def fit_defined(
    X: np.ndarray, H: np.ndarray, D: np.ndarray, *, alpha: float, beta: float, eps: float, iterations: int, seed: int
) -> Defined:
    rng, identity = np.random.default_rng(seed), np.eye(len(D))
    Q_d, U = (unit_columns(rng.standard_normal((rows, len(D)))) for rows in (len(X), len(H)))
    L, Q_l, objectives = D, identity, []
    for _ in range(iterations):
        Q_d, Q_l, U = sweep_dictionary(Q_d, X, L), sweep_dictionary(Q_l, L, D), sweep_dictionary(U, H, L)
        L = np.linalg.solve(
            Q_d.T @ Q_d + alpha * identity + beta * U.T @ U, Q_d.T @ X + alpha * Q_l @ D + beta * U.T @ H
        )
        objectives.append(_squared(X - Q_d @ L) + alpha * _squared(L - Q_l @ D) + beta * _squared(H - U @ L))
    return Defined(ridge(Q_l, eps) @ ridge(Q_d, eps), X - Q_d @ L, objectives)


def fit_residual(
    X: np.ndarray, H: np.ndarray, E: np.ndarray, *, size: int, delta: float, eta: float, eps: float, iterations: int
) -> Residual:
    Q_r = np.linalg.svd(E, full_matrices=False)[0][:, :size]
    R, V, objectives = Q_r.T @ E, np.zeros((len(H), Q_r.shape[1])), []
    from_features = ridge(X.T, eps).T
    for _ in range(iterations):
        Q_r, V, W = sweep_dictionary(Q_r, E, R), sweep_dictionary(V, H, R), R @ from_features
        R = np.linalg.solve(
            Q_r.T @ Q_r + delta * V.T @ V + eta * np.eye(len(R)), Q_r.T @ E + delta * V.T @ H + eta * W @ X
        )
        predictability = _squared(R - W @ X) + eps * _squared(W)
        objectives.append(_squared(E - Q_r @ R) + delta * _squared(H - V @ R) + eta * predictability)
    return Residual(R @ from_features, R @ H.T / H.sum(axis=1), objectives)


def unit_columns(A: np.ndarray) -> np.ndarray:
    return A / np.linalg.norm(A, axis=0).clip(min=1e-12)


def _squared(A: np.ndarray) -> float:
    return float(np.square(A).sum())
