"""One everyday job, and how it is timed and judged."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.rows import Row

INSTANT, WITH_RESTARTS = 0.005, 0.1
REPEATS, REPEAT_SECONDS = 15, 0.25
THREADS_SLEEP_AFTER = 0.12  # until then, one library's idle threads take the cores from the other's


class Job(NamedTuple):
    table: str
    ours: Callable[[], Any]
    peer: Callable[[], Any] | None = None
    judge: Callable[[Any], float] | None = None
    quick_enough: float = INSTANT  # seconds below which the peer's time does not matter


def run(name: str, job: Job) -> Row:
    timed = [_timed(job.ours, warm_up=True), *([_timed(job.peer, warm_up=False)] if job.peer else [])]
    ours, theirs = timed[0][0], timed[1][0] if job.peer else None
    qualities = [float(job.judge(result)) for _, result in timed] if job.judge else []
    return {
        "job": name,
        "input": job.table,
        "seconds": ours,
        "peer's seconds": theirs,
        "× ours": theirs and theirs / ours,
        "quality, ours / peer's": " / ".join(f"{value:.4g}" for value in qualities),
        "verdict": "behind" if theirs and ours > max(theirs, job.quick_enough) else None,
    }


def _timed(call: Callable[[], Any], warm_up: bool) -> tuple[float, Any]:
    """The median of some calls after the first. A slow peer, which compiles nothing, is called once."""
    time.sleep(THREADS_SLEEP_AFTER)
    times: list[float] = []
    while len(times) < REPEATS and sum(times[1:]) < REPEAT_SECONDS:
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
        if times[0] > 4 * REPEAT_SECONDS and not warm_up:
            break
    return statistics.median(times[1:] or times), result
