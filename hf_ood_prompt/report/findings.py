"""A verdict with tables and photos, as a page or as a notebook's display."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from .rendering import page_templates, write_page


@dataclass
class Findings:
    sentences: Sequence[str]
    """The first is the verdict."""
    notes: Sequence[str] = ()
    tables: Mapping[str, list[list[str]]] = field(default_factory=dict)
    galleries: Mapping[str, tuple[int, list[dict[str, Any]]]] = field(default_factory=dict)
    """Each comes with the number of photos that it was taken from."""
    pictures: Mapping[str, str] = field(default_factory=dict)
    models: Mapping[str, str] = field(default_factory=dict)
    """What the page calls each model, by its role."""

    def write(self, file: Path, heading: str) -> None:
        write_page(file, "report/findings.html", heading=heading, date=date.today().isoformat(), **vars(self))

    def for_notebook(self) -> str:
        return page_templates().get_template("report/notebook.html").render(**vars(self))
