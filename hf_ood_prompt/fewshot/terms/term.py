"""What a term is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from ..support import SupportSet, Texts


@dataclass(frozen=True)
class Term(ABC):
    """One kind of evidence. Its fields are saved with the model, so it holds every constant that `evidence` uses.

    A field called `baseline` is what a typical photo of the class gives. It is subtracted, so that such photos score 0.
    """

    @abstractmethod
    def evidence(self, features: Tensor, texts: Texts, present: Tensor | None = None) -> Tensor:
        """[N, K] for each class, or [N, 1] for all alike. Higher speaks for the class.

        `present` [N, K] asks what it would be if each row had only some of the classes.
        """

    def evidence_twice(self, features: Tensor, texts: Texts, present: Tensor) -> tuple[Tensor, Tensor]:
        """With all classes, and with those `present`."""
        return self.evidence(features, texts), self.evidence(features, texts, present)

    def refit(self, support: SupportSet) -> "Term":
        """The same term with the same constants, on other shots or words. It is for a fold, and is not saved."""
        return self

    def applies(self, texts: Texts) -> bool:
        """False while it has nothing to go by."""
        return True
