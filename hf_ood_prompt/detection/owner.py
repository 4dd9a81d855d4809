"""The owner of a model's head: the one place where it is made, replaced and kept in step with the trained weights."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import torch

from .head import Head

H = TypeVar("H", bound=Head)


class HeadOwner(ABC, Generic[H]):
    """With `shared`, the processes of a distributed run each do a part of the encoding, so all must make the call."""

    def __init__(self, head: H | None = None) -> None:
        self._head = head

    @abstractmethod
    def _untrained(self, shared: bool) -> H:
        """The head of a model that has seen no photo."""

    @abstractmethod
    def _in_step(self, head: H, shared: bool) -> H:
        """`head`; or where the trained weights have changed since, one with the new weights and no thresholds."""

    @torch.no_grad()
    def stored(self, shared: bool = False) -> H:
        """The head as it was left, for work that does not read the trained weights and need not wait for them."""
        self._head = self._head or self._untrained(shared)
        return self._head

    @torch.no_grad()
    def current(self, shared: bool = False) -> H:
        """The head that decides."""
        self._head = self._in_step(self.stored(shared), shared)
        return self._head

    def replace(self, head: H) -> None:
        self._head = head
