"""Finds and loads the `evaluate` modules. Each file in modules/ is one, named after it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import check_choice

if TYPE_CHECKING:
    import evaluate

_MODULES = Path(__file__).parent / "modules"


def metric_path(name: str) -> str:
    """The path to give `evaluate.load` or `evaluate.combine`, which take no `Path`.

    Args:
        name: Such as "ood_detection".

    Returns:
        Of the module's file.

    Raises:
        InputError: There is no such module.
    """
    check_choice("metric", name, sorted(script.stem for script in _MODULES.glob("[!_]*.py")))
    return str(_MODULES / f"{name}.py")


def load_metric(name: str, **options: Any) -> "evaluate.Metric":
    """An `evaluate` module, with no network.

    Args:
        name: Such as "ood_detection".
        **options: For `evaluate.load`.

    Returns:
        The module.

    Raises:
        InputError: There is no such module.
    """
    path = metric_path(name)
    import evaluate  # Takes seconds, which users of the plain functions need not pay.

    return evaluate.load(path, **options)
