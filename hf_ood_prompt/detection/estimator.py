"""What keeps a model's head: the one place where it is made, replaced and kept in step with the trained weights."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from ..analysis.calibration import NewPhotos
from .head import Head
from .thresholds import Threshold

H = TypeVar("H", bound=Head)


class Estimator(ABC, Generic[H]):
    """A head is frozen, so each change makes a new one."""

    @abstractmethod
    def head(self, distributed: bool = False) -> H:
        """The one that decides. With `distributed`, all processes must make the call, and each does a part."""

    @abstractmethod
    def set_head(self, head: H) -> None: ...

    @abstractmethod
    def record(self, **facts: Any) -> None:
        """Keep what enters no fit: `odin` or `results`."""

    @abstractmethod
    def set_thresholds(self, thresholds: Mapping[str, Threshold]) -> None:
        """In place of those that it has."""

    def doubt_calibration(self) -> None:
        """Note, for later thresholds, that the known calibration photos may not all be known."""

    def with_calibration(self, known: NewPhotos, unknown: NewPhotos | None, tpr: float, fpr: float) -> H:
        """The head as it would be with these as its calibration sets."""
        return self.head()
