"""One HTML page that loads nothing, runs nothing, and shows users' text as text."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..text import percent, printable
from ..writing import write_whole


@cache
def page_templates() -> Environment:
    environment = Environment(loader=PackageLoader("hf_ood_prompt", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["percent"] = percent
    environment.finalize = lambda value: printable(value) if type(value) is str else value
    return environment


def write_page(file: Path, template: str, **facts: Any) -> None:
    write_whole(file, page_templates().get_template(template).render(**facts))
