"""Running serial kernels on as many threads as torch uses.

numba's own `parallel=True` ignores `OMP_NUM_THREADS`, changes torch's thread count and kills forked
workers, so kernels are serial, release the GIL and take a range of rows.
"""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import torch

SERIAL_COST = 1e5  # nanoseconds of work that are not worth waking the threads for
_FIRST_PROCESS = os.getpid()  # a forked child lacks the team's threads, and would wait for them for ever
_TeamTask = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def in_parallel(task: Callable[..., None], rows: int, cost: float, *arguments: Any) -> None:
    """Call `task(start, stop, *arguments)` on ranges that cover `rows`.

    `cost` is roughly the nanoseconds that all the rows take. A task's result must not depend on
    how the rows are split.
    """
    threads = torch.get_num_threads()
    if cost < SERIAL_COST or rows < 2:
        return task(0, rows, *arguments)
    # Spare pieces even out the threads' loads; short ones let Ctrl-C be noticed.
    pieces = min(rows, threads * max(1, min(int(cost / 5e5), 4), int(cost / 1e8)))
    pending = iter(range(pieces))
    failures: list[BaseException] = []

    def work(_: object = None) -> None:
        try:
            for piece in pending:
                if failures:
                    return
                task(rows * piece // pieces, rows * (piece + 1) // pieces, *arguments)
        except BaseException as failure:
            failures.append(failure)

    _run_on_threads(work, threads)
    if failures:
        raise failures[0]


def _run_on_threads(work: Callable[..., None], threads: int) -> None:
    if threads == 1:
        work()
    elif os.getpid() == _FIRST_PROCESS and (run_team := _openmp_team()):
        run_team(_TeamTask(work), None, threads, 0)
    else:
        helpers = [_pool(os.getpid(), threads - 1).submit(work) for _ in range(threads - 1)]
        work()
        # A helper that is still queued, behind another caller's, has nothing left to do.
        wait([helper for helper in helpers if not helper.cancel()])


@functools.lru_cache(maxsize=4)
def _pool(process: int, size: int) -> ThreadPoolExecutor:
    """Kept, since starting threads takes longer than a short kernel. A forked child needs its own."""
    return ThreadPoolExecutor(size, "torchreduce")


@functools.cache
def _openmp_team() -> Any:
    """The entry to torch's own OpenMP threads, where it has one.

    They spin for a while after each torch call, so a second pool would fight them for the cores.
    """
    if sys.platform != "linux" or not torch.backends.openmp.is_available():
        return None
    # Only GNU's runtime is tested, and only if torch's thread count shows that it is the one torch uses.
    with contextlib.suppress(OSError, AttributeError):
        runtime = ctypes.CDLL(torch._C.__file__)
        if torch.get_num_threads() == runtime.omp_get_max_threads() and not hasattr(
            runtime, "kmp_set_defaults"
        ):
            entry = runtime.GOMP_parallel
            entry.argtypes = [_TeamTask, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
            entry.restype = None
            return entry
    return None
