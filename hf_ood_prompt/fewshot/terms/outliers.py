"""The user's photos of things to reject. With w as for the prototypes:

-max(0, cos(w(x), the nearest w(outlier)) - cos(w(x), the nearest prototype) + margin)
"""

from dataclasses import dataclass
from typing import Self

from torch import Tensor
from torch.nn.functional import normalize

from ..support import SupportSet, Texts
from .prototypes import Prototypes, whiten
from .term import Term


@dataclass(frozen=True)
class Outliers(Term):
    start: int
    directions: Tensor
    prototypes: Tensor  # [K, width], of unit length
    margin: float
    outliers: Tensor  # [photos, width], whitened

    @classmethod
    def beside(cls, term: Prototypes, margin: float, outliers: Tensor) -> Self:
        """`term` is that of the last layer, and `outliers` are embeddings."""
        prototypes = normalize(term.prototypes, dim=-1)
        return cls(term.start, term.directions, prototypes, margin, whiten(outliers, term.directions))

    def refit(self, support: SupportSet) -> Self:
        term = Prototypes.fit(support, (self.start, self.start + self.prototypes.shape[1]))
        return self.beside(term, self.margin, support.outliers)

    def evidence(self, features: Tensor, texts: Texts, present: Tensor | None = None) -> Tensor:
        whitened = whiten(features[:, self.start : self.start + self.prototypes.shape[1]], self.directions)
        to_classes = whitened @ self.prototypes.T
        to_classes = to_classes if present is None else to_classes.masked_fill(~present, -1)
        return -((whitened @ self.outliers.T).amax(-1) - to_classes.amax(-1) + self.margin).relu()[:, None]
