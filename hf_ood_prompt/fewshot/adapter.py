"""What the few-shot fit needs of a prompt-learning method, and where a model keeps its head and its examples."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from torch import Tensor

from ..backbones.base import Backbone
from .examples import Examples
from .fit import Fitted
from .head import FewShotHead, lacks_examples
from .validation import Validation


class Adapter(ABC):
    """A subclass supplies the embeddings of the classes' names and prompts."""

    backbone: Backbone
    head: FewShotHead | None = None
    examples: Examples | None = None
    validation: Validation | None = None

    def take(self, fitted: Fitted) -> None:
        self.head = fitted.head
        self.examples = fitted.examples
        self.validation = fitted.validation

    def fitted(self, needed_by: str) -> Fitted:
        if self.head is None or self.examples is None:
            raise lacks_examples(needed_by)
        return Fitted(self.head, self.examples, self.validation)

    @abstractmethod
    def current_head(self, distributed: bool = False) -> FewShotHead:
        """The head, fitted first if there is none, or if the learned tokens have been changed since."""

    @property
    @abstractmethod
    def class_texts(self) -> dict[str, str]:
        """What the text encoder reads, by class."""

    @property
    @abstractmethod
    def readable_names(self) -> Mapping[str, str]:
        """Those of the texts that the user gave."""

    @property
    @abstractmethod
    def prompts_decide_alone(self) -> bool:
        """As in the paper."""

    @abstractmethod
    def check_texts(self, class_texts: Sequence[str], words: Sequence[str]) -> None:
        """Before long work: these can be encoded."""

    @abstractmethod
    def embed_classes(self, texts: list[str], like: list[int | None]) -> tuple[Tensor, Tensor, Tensor, list[int]]:
        """`zero_shot`, `names` and `prompts` [len(texts), D], and the present class whose learned context each has.

        That is the class `like`, or with None, the one of the closest name.
        """

    @abstractmethod
    def set_classes(self, fitted: Fitted, readable_names: Mapping[str, str], context_rows: list[int]) -> None:
        """Take a fit with other classes, each with the learned context of one of the present ones."""
