"""Timing one contender in a process of its own, so that its memory and threads are its own."""

import contextlib
import multiprocessing
import os
import re
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import psutil

REPEATS, REPEAT_SECONDS = 7, 5.0  # quick fits are repeated, and the median is reported
WARM_UP_ROWS, WARM_UP_SHARE = (
    300,
    14,
)  # enough of a large table for a peer to compile its route for large ones


class Timing(NamedTuple):
    result: Any
    seconds: float
    peak_bytes: int  # of the whole process, libraries and data included
    fit_bytes: int  # the rise during the first timed fit


class OwnClock(NamedTuple):
    """From a contender that runs in another program, whose start should not count."""

    result: Any
    seconds: float


def timed(
    contender: Callable[..., Any], x: Any, device: str, threads: int, patience: float | None = None
) -> Timing:
    """Raises `TimeoutError` after `patience` seconds."""
    for name in (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "NUMBA_NUM_THREADS",
        "LOKY_MAX_CPU_COUNT",
    ):
        os.environ[name] = str(threads)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        worker = psutil.Process(pool.submit(os.getpid).result())
        try:
            return pool.submit(_measure, contender, x, device).result(patience)
        except TimeoutError:
            for process in (*worker.children(recursive=True), worker):
                process.kill()
            raise


def _measure(contender: Callable[..., Any], x: Any, device: str) -> Timing:
    warnings.simplefilter("ignore")
    with contextlib.suppress(ValueError):  # too few rows for some; they warm up on their first repeat
        contender(tuple(map(_first_rows, x)) if isinstance(x, tuple) else _first_rows(x), device)
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, peak = psutil.Process().memory_info().rss, 0
    times: list[float] = []
    while len(times) < REPEATS and (
        not times or (sum(times[1:]) < REPEAT_SECONDS and times[0] < 2 * REPEAT_SECONDS)
    ):
        result, started = None, time.perf_counter()
        result = contender(x, device)
        times.append(time.perf_counter() - started)
        if isinstance(result, OwnClock):
            result, times[-1] = result
        peak = peak or _peak_memory()
    return Timing(result, statistics.median(times[1:] or times), peak, peak - before)


def _first_rows(x: Any) -> Any:
    return x if isinstance(x, str) else x[: max(WARM_UP_ROWS, x.shape[0] // WARM_UP_SHARE)]


def _peak_memory() -> int:
    if psutil.LINUX:
        return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
    if psutil.WINDOWS:
        return psutil.Process().memory_info().peak_wset
    import resource  # noqa: PLC0415  # not on Windows

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
