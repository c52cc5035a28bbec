"""Running NumPy's matrix products on torch's threads.

On many processors NumPy's BLAS is twice as fast as torch's. Its own threads would fight torch's for the
cores, so it is held to one, and each of torch's threads gives it a piece of the work.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from torchreduce.runtime.precision import SharedSetting
from torchreduce.runtime.threads import in_parallel

TERMS_PER_NANOSECOND = 50  # roughly, of a matrix product on one core


def map_products[T, R](task: Callable[[T], R], pieces: Sequence[T], terms: float) -> list[R]:
    """The task's result for each piece. `terms` counts the multiplications in all of them."""
    results: list[Any] = [None] * len(pieces)

    def work(start: int, stop: int) -> None:
        results[start:stop] = map(task, pieces[start:stop])

    with contextlib.ExitStack() as stack:
        for setting in _single_threads():
            stack.enter_context(setting)
        in_parallel(work, len(pieces), terms / TERMS_PER_NANOSECOND)
    return results


def summed_products[T](
    task: Callable[[T], np.ndarray], pieces: Sequence[T], terms: float, cells: int
) -> np.ndarray:
    """The float64 sum of those results, in order. `cells`, the size of one, bounds how many are held."""
    at_once = max(torch.get_num_threads(), 2**23 // cells)
    total = None
    for first in range(0, len(pieces), at_once):
        some = pieces[first : first + at_once]
        for value in map_products(task, some, terms * len(some) / len(pieces)):
            total = value.astype(np.float64) if total is None else np.add(total, value, out=total)
    assert total is not None
    return total


class _Library:
    def __init__(self, controller: Any) -> None:
        self.controller = controller

    @property
    def threads(self) -> int:
        return self.controller.get_num_threads()

    @threads.setter
    def threads(self, count: int) -> None:
        self.controller.set_num_threads(count)


@functools.cache
def _single_threads() -> list[SharedSetting]:
    # A BLAS built on OpenMP shares torch's setting, and already keeps to one thread within a team.
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    apart = [library for library in found if getattr(library, "threading_layer", "") != "openmp"]
    return [SharedSetting(_Library(library), "threads", 1) for library in apart]
