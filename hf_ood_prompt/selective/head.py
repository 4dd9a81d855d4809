"""From image embeddings and candidates' attributes to a class and two confidences."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .dictionary import fit_defined, fit_residual, ridge, unit_columns

ITERATIONS = 30


class Reading(NamedTuple):
    label: np.ndarray  # [N], among the candidates
    defined: np.ndarray  # [N]: conf_d, the cosine of the image's attributes to that class's
    residual: np.ndarray  # [N]: conf_r, how far both kinds of attribute agree on which seen classes the image is like
    cosines: np.ndarray  # [N, candidates]
    attributes: np.ndarray  # [N, attributes], of the images
    classes: np.ndarray  # [candidates, attributes]

    def confidence(self, mix: float) -> np.ndarray:
        return (1 - mix) * self.defined + mix * self.residual

    def support(self, labels: np.ndarray) -> np.ndarray:
        """[N, attributes]: each one's part in the cosine to that class, if the class has more than is usual."""
        return self.attributes * self.classes[labels].clip(min=0)


@dataclass
class AttributeHead:
    feature_mean: np.ndarray  # [D]
    seen_table: np.ndarray  # [seen classes, attributes]
    to_attributes: np.ndarray  # [attributes, D]
    attributes_to_seen: np.ndarray  # [seen classes, attributes]
    residual_to_seen: np.ndarray  # [seen classes, D]

    def read(self, embeddings: np.ndarray, candidates: np.ndarray) -> Reading:
        """[N, D], and the candidates' rows of the table."""
        x, classes = (
            unit_columns((embeddings - self.feature_mean).T),
            unit_columns((candidates - self.seen_table.mean(axis=0)).T),
        )
        d = unit_columns(self.to_attributes @ x)
        cosines = d.T @ classes
        agreement = unit_columns(self.attributes_to_seen @ d) * unit_columns(self.residual_to_seen @ x)
        return Reading(cosines.argmax(1), cosines.max(1), agreement.sum(axis=0), cosines, d.T, classes.T)


def fit_heads(
    embeddings: np.ndarray, labels: np.ndarray, table: np.ndarray, sizes: list[int], seed: int
) -> list[AttributeHead]:
    """One head for each number of residual attributes. `table` has a row for each label. All other weights are 1."""
    feature_mean, attribute_mean = embeddings.mean(axis=0), table.mean(axis=0)
    X, D_o = unit_columns((embeddings - feature_mean).T), unit_columns((table - attribute_mean).T)
    H = (labels == np.arange(len(table))[:, None]).astype(float)
    defined = fit_defined(X, H, D_o @ H, alpha=1, beta=1, eps=1, iterations=ITERATIONS, seed=seed)
    heads = []
    for size in sizes:
        residual = fit_residual(X, H, defined.leftover, size=size, delta=1, eta=1, eps=1, iterations=ITERATIONS)
        to_seen = ridge(residual.class_means, 1) @ residual.to_residual
        heads.append(AttributeHead(feature_mean, table, defined.to_attributes, ridge(D_o, 1), to_seen))
    return heads
