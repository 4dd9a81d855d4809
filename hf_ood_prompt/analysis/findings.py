"""The page of `compare` and of `drift`: a verdict, tables and photos."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path, PurePath
from typing import Any

from ..images.decoding import ImageSource, decode_image, source_name
from ..report.rendering import write_page
from ..report.thumbnails import SIDE, thumbnail


def picture(source: ImageSource, title: str, *lines: str) -> dict[str, Any]:
    file = "/".join(PurePath(source_name(source)).parts[-2:])
    return {"picture": thumbnail(decode_image(source, min_side=SIDE)), "file": file, "title": title, "lines": lines}


def write_findings(
    file: Path,
    title: str,
    models: Mapping[str, str],
    sentences: Sequence[str],
    notes: Sequence[str],
    tables: Mapping[str, list[list[str]]],
    galleries: Mapping[str, tuple[int, list[dict[str, Any]]]],
    **plots: str,
) -> None:
    """Each gallery comes with the number of photos that it was taken from."""
    facts = {"sentences": sentences, "notes": notes, "tables": tables, "galleries": galleries, "pictures": plots}
    write_page(file, "analysis/findings.html", heading=title, models=models, date=date.today().isoformat(), **facts)
