"""Working ahead on a stream of images, in threads that all calls share."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import chain, islice
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")

# Those that this process may use. An accelerator needs them all to be fed; a backbone on the CPU wants them itself.
CORES = min(32, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
THREADS = min(8, CORES)
# A source that takes this long over an image is taken to be live, such as a camera.
LIVE_SECONDS = 0.02


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES, "hf_ood_prompt")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def map_ahead(work: Callable[[S], T], sources: Iterable[S], ahead: int = THREADS) -> Iterator[T]:
    """In order, with up to `ahead` results in the making."""
    futures: deque[Future[T]] = deque()
    try:
        for source in sources:
            futures.append(_pool().submit(work, source))
            if len(futures) > ahead:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        wait([future for future in futures if not future.cancel()])


def runs_of(sources: Iterable[S], one_by_one: bool = False) -> Iterator[Iterable[S]]:
    """Runs to work ahead within, each to be finished before the next is asked for.

    A run ends with an item that had to be waited for, so that a live source's images are answered as they come.
    """
    if isinstance(sources, Sized):
        yield sources
        return
    remaining = iter(sources)

    def until_a_wait() -> Iterator[S]:
        waited = False
        while not waited:
            start = time.perf_counter()
            try:
                item = next(remaining)
            except StopIteration:
                return
            waited = one_by_one or time.perf_counter() - start > LIVE_SECONDS
            yield item

    while first := list(islice(run := until_a_wait(), 1)):
        yield chain(first, run)
