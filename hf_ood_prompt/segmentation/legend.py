"""What the values and colours of a set of masks stand for."""

from dataclasses import dataclass

from ..defaults import IGNORED


@dataclass(frozen=True)
class Legend:
    """A class's id is its place in the list. Masks hold the ids, unless the list gives values or colours."""

    class_count: int
    colours: list[str] | None = None
    """Of each class, as "r,g,b"."""
    values: list[int] | None = None
    background: int | None = None
    """The id of transparent pixels."""

    @property
    def stored(self) -> list[int]:
        """Each class's value in masks."""
        return self.values or list(range(self.class_count))

    @property
    def ids(self) -> dict[int, int]:
        """The id for each value that a mask may hold."""
        return {IGNORED: IGNORED} | {value: place for place, value in enumerate(self.stored)}
