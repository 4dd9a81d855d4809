"""Sharing work among the processes of `accelerate launch`. Every process must make the same calls."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .errors import InputError

T = TypeVar("T")


def own_share(count: int) -> range:
    """This process's run of `count` items. Runs are contiguous, in the order of the processes."""
    rank, world = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    return range(count * rank // world, count * (rank + 1) // world)


def map_shares(work: Callable[[range], Sequence[T]], count: int, distributed: bool) -> list[T]:
    """Each process runs `work` on its share of `range(count)`, and all get all results, in order."""
    if not (distributed and dist.is_initialized()):
        return list(work(range(count)))
    own: list[T] | str
    try:
        own = list(work(own_share(count)))
    except InputError as error:
        own = str(error)  # Raised in one process alone, it would leave the others waiting.
    shares: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(shares, own)
    for share in shares:
        if isinstance(share, str):
            raise InputError(share)
    return [item for share in shares for item in share]


def join_rows(own_rows: torch.Tensor, count: int) -> torch.Tensor:
    """All `count` rows, from each process's `own_share` of them.

    Every process then computes the same loss, and back-propagates through its own rows only. Their gradient is scaled
    by the number of processes, so that the average which DistributedDataParallel takes is the whole gradient.
    """
    if not dist.is_initialized():
        return own_rows
    share = own_share(count)
    joined = own_rows.new_zeros(count, own_rows.shape[1])
    joined[share.start : share.stop] = own_rows.detach()
    dist.all_reduce(joined)
    zero_with_gradient = (own_rows - own_rows.detach()) * dist.get_world_size()
    return joined + torch.nn.functional.pad(zero_with_gradient, (0, 0, share.start, count - share.stop))
