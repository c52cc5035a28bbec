"""One everyday job, and how it is timed and judged."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

INSTANT, WITH_RESTARTS = 0.005, 0.1
REPEATS, REPEAT_SECONDS = 15, 0.25
THREADS_SLEEP_AFTER = 0.12  # until then, one library's idle threads take the cores from the other's


class Job(NamedTuple):
    table: str
    ours: Callable[[], Any]
    peer: Callable[[], Any] | None = None
    judge: Callable[[Any], float] | None = None
    quick_enough: float = INSTANT  # seconds below which the peer's time does not matter


class Outcome(NamedTuple):
    name: str
    job: Job
    seconds: list[float]  # ours, then any peer's
    qualities: list[float]

    @property
    def ratio(self) -> float:
        return self.seconds[1] / self.seconds[0] if self.job.peer else float("inf")

    @property
    def is_behind(self) -> bool:
        return self.ratio < 1 and self.seconds[0] > self.job.quick_enough

    def row(self) -> str:
        peer = f"{self.seconds[1]:.3g} | {self.ratio:.2f}" if self.job.peer else " | "
        quality = " / ".join(f"{value:.5g}" for value in self.qualities)
        verdict = "behind" if self.is_behind else ""
        return f"| {self.name} | {self.job.table} | {self.seconds[0]:.3g} | {peer} | {quality} | {verdict} |"


def run(name: str, job: Job) -> Outcome:
    timed = [_timed(job.ours, warm_up=True), *([_timed(job.peer, warm_up=False)] if job.peer else [])]
    qualities = [float(job.judge(result)) for _, result in timed] if job.judge else []
    return Outcome(name, job, [seconds for seconds, _ in timed], qualities)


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
