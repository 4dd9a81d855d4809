"""The user's photos of things to reject. With w as for the prototypes:

-max(0, cos(w(x), the nearest w(outlier)) - cos(w(x), the nearest prototype) + margin)
"""

from dataclasses import dataclass
from typing import Self

from torch import Tensor
from torch.nn.functional import normalize

from ..support import SupportSet
from .prototypes import Prototypes, whiten
from .term import Term


@dataclass(frozen=True)
class Outliers(Term):
    start: int
    directions: Tensor
    prototypes: Tensor  # [K, width], of unit length
    margin: float

    @classmethod
    def beside(cls, term: Prototypes, margin: float) -> Self:
        return cls(term.start, term.directions, normalize(term.prototypes, dim=-1), margin)

    def refit(self, support: SupportSet) -> Self:
        return self.beside(Prototypes.fit(support, (self.start, self.start + self.prototypes.shape[1])), self.margin)

    def applies(self, support: SupportSet) -> bool:
        return len(support.outliers) > 0

    def evidence(self, features: Tensor, support: SupportSet, present: Tensor | None = None) -> Tensor:
        columns = slice(self.start, self.start + self.prototypes.shape[1])
        whitened, outliers = (whiten(rows[:, columns], self.directions) for rows in (features, support.outliers))
        to_classes = whitened @ self.prototypes.T
        to_classes = to_classes if present is None else to_classes.masked_fill(~present, -1)
        return -((whitened @ outliers.T).amax(-1) - to_classes.amax(-1) + self.margin).relu()[:, None]
