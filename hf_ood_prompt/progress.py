"""Progress bars, on standard error."""

import os

from tqdm.auto import tqdm


def is_main_process() -> bool:
    return os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get("RANK", "0") == "0"


def progress_bar(description: str, total: int | None, unit: str, hidden: bool = False) -> tqdm:
    """A bar that the first process alone draws, and only once the work has proved long."""
    from huggingface_hub.utils import are_progress_bars_disabled

    hidden = hidden or are_progress_bars_disabled() or not is_main_process()
    return tqdm(desc=description, total=total, unit=unit, delay=1, mininterval=1, disable=hidden)
