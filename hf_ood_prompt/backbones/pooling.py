"""Adaptive average pooling for any sizes. Apple's MPS has it only where one size divides the other."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d

from .precision import autocast


def pooling_matrix(size: int, cells: int, device: torch.device) -> Tensor:
    """[size, cells]: a line of `size` values times this is their mean in each cell."""
    return adaptive_avg_pool1d(torch.eye(size, device="cpu"), cells).to(device)


def average_pool(maps: Tensor, rows: int, columns: int) -> Tensor:
    """[N, C, h, w] -> [N, C, rows, columns]"""
    height, width = maps.shape[-2:]
    if height % rows == 0 and width % columns == 0:
        return adaptive_avg_pool2d(maps, (rows, columns))
    down = pooling_matrix(height, rows, maps.device)
    across = pooling_matrix(width, columns, maps.device)
    with autocast(maps.device, torch.float32):
        return (down.T @ maps.float() @ across).to(maps.dtype)
