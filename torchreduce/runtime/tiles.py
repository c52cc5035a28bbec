"""Splitting rows into tiles, so that no intermediate grows with the square of the data."""

import math
from collections.abc import Iterable, Iterator
from types import SimpleNamespace

import numpy as np
import torch

from torchreduce.runtime.dispatch import is_traced

# A CPU tile should stay in the last-level cache; a GPU tile should be worth a launch, and no more.
CPU_TILE_CELLS = 2**21
GPU_TILE_CELLS = 2**23
LARGEST_TILE_CELLS = 2**24
STRIP = 32  # rows that a CPU kernel takes together, one in each lane


def row_tiles(rows: int, width: int, device: torch.device, least: int = 1) -> Iterator[slice]:
    """Consecutive ranges of `rows`, each of a size that suits `width` cells a row.

    Tiles grow, up to `LARGEST_TILE_CELLS`, to have `least` rows, which matrix products need for speed.
    """
    cells = CPU_TILE_CELLS if device.type == "cpu" else GPU_TILE_CELLS
    width = max(1, width)
    height = max(1, cells // width, min(least, LARGEST_TILE_CELLS // width))
    for start in range(0, rows, height):
        yield slice(start, min(start + height, rows))


def tiles_of(matrix: torch.Tensor, least: int = 1) -> Iterator[slice]:
    """`row_tiles` for the matrix's own shape and device."""
    return row_tiles(matrix.shape[0], matrix.shape[1], matrix.device, least)


def cached_tiles(matrix: torch.Tensor) -> Iterator[slice]:
    """As `tiles_of`, for work on single cells: on a CPU, its temporaries stay in the core's own cache."""
    return row_tiles(matrix.shape[0], matrix.shape[1] * (32 if matrix.is_cpu else 1), matrix.device)


def empty(like: torch.Tensor, *shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """`like.new_empty`. NumPy asks for huge pages, which make a large tensor far quicker to fill."""
    dtype = dtype or like.dtype
    if not like.is_cpu or is_traced(like) or math.prod(shape) < 2**19:
        return like.new_empty(shape, dtype=dtype)
    return torch.from_numpy(np.empty(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(shape)


def square_side(device: torch.device) -> int:
    """The side of a square tile."""
    return 2**10 if device.type == "cpu" else math.isqrt(LARGEST_TILE_CELLS)


def joined(parts: Iterable[torch.Tensor], rows: int) -> torch.Tensor:
    """`torch.cat` for results that are made a tile at a time, and have `rows` in all.

    Keeping the parts would pin the heap between the tiles' temporaries, until it grew as large as the data.
    """
    whole, start = None, 0
    for part in parts:
        if whole is None:
            whole = empty(part, rows, *part.shape[1:])
        whole[start : start + len(part)] = part
        start += len(part)
    assert whole is not None
    return whole


def shared_tensor(x: np.ndarray) -> torch.Tensor:
    """Without a copy."""
    if x.flags.writeable:
        return torch.from_numpy(x)
    # torch warns of read-only arrays, though we never write to one.
    interface = x.__array_interface__ | {"data": (x.ctypes.data, False)}
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=interface, owner=x)))
