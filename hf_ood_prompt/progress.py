"""Progress bars and messages, on standard error."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm.auto import tqdm

from .text import printable

# Encoding is timed for this long, and its length is told if at least that much of it is left.
TIMED_SECONDS, LONG_SECONDS = 5, 60

Listener = Callable[[float, str], object]
"""Gets the share of a stage that is done, and the stage's name."""
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_stage: ContextVar[tqdm | None] = ContextVar("stage", default=None)


def is_main_process() -> bool:
    return os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    """From the first process alone."""
    if is_main_process():
        print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


class _Bar(tqdm):
    stage, done = "", 0.0

    def update(self, n: float | None = 1) -> None:
        super().update(n)
        self.done += n or 0  # A hidden bar does not count.
        if (listener := _listener.get()) and self.total and self.stage:
            listener(self.done / self.total, self.stage)


def progress_bar(description: str, total: int | None, unit: str, hidden: bool = False) -> tqdm:
    """A bar that the first process alone draws, and only once the work has proved long."""
    from huggingface_hub.utils import are_progress_bars_disabled

    hidden = hidden or _stage.get() is not None
    disable = hidden or are_progress_bars_disabled() or not is_main_process()
    seconds = 1 if sys.stderr and sys.stderr.isatty() else 30  # A log file keeps every redrawing.
    bar = _Bar(desc=description, total=total, unit=unit, delay=1, mininterval=seconds, disable=disable)
    bar.stage = "" if hidden else description
    return bar


@contextmanager
def one_bar(description: str, total: int | None, unit: str) -> Iterator[tqdm]:
    """A bar for work in many small pieces, which then draw none of their own."""
    with progress_bar(description, total, unit) as bar:
        token = _stage.set(bar)
        try:
            yield bar
        finally:
            _stage.reset(token)


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    """For a page that shows the progress of the work within the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class _Forecast:
    """Times the first passes that the cache does not hold, and says once how long the rest will take."""

    def __init__(self, passes: int, clock: Callable[[], float]) -> None:
        self.left = passes
        self.clock = clock
        self.start: float | None = None
        self.timed = 0
        self.has_spoken = False

    def count(self, passes: int, cached: bool) -> None:
        self.left -= passes
        if self.has_spoken:
            return
        if self.start is None:
            # The first batch is not timed, because it includes the warming up.
            self.start = None if cached else self.clock()
            self.timed = 0
            return
        self.timed += passes
        elapsed = self.clock() - self.start
        if elapsed < TIMED_SECONDS:
            return
        self.start = None  # Where most of these were cached after all, later ones may not be.
        seconds = self.left * elapsed / self.timed
        if seconds >= LONG_SECONDS:
            self.has_spoken = True
            say(f"Encoding the photos will take about {_duration(seconds)} more.")


_forecast: ContextVar[_Forecast | None] = ContextVar("forecast", default=None)


@contextmanager
def forecasting(passes: int, clock: Callable[[], float] = time.monotonic) -> Iterator[None]:
    """Around work that puts this many images through the backbone, in any number of stages."""
    token = _forecast.set(_Forecast(passes, clock))
    try:
        yield
    finally:
        _forecast.reset(token)


def count_passes(passes: int, cached: bool) -> None:
    """A photo is done, with its crops."""
    if forecast := _forecast.get():
        forecast.count(passes, cached)


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if minutes >= 120:
        return f"{round(minutes / 60)} hours"
    return f"{minutes} minutes" if minutes > 1 else "a minute"
