"""One command under a cap on its memory, watched from outside."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

TRAIN = Path(__file__).parents[2] / "train.py"
SECONDS_BETWEEN_LOOKS = 0.25


class Outcome(NamedTuple):
    seconds: float
    scores: dict[str, Any]
    # The most of any one process, in GB. Resident memory has the pages of mapped files, and own memory not.
    resident: float
    own: float
    launcher: float  # the own memory of the process that started the others, if there are any
    read: float  # GB that the processes asked of files, without those that they mapped


def run_command(
    words: Sequence[Any], folder: Path, cap: float | None = None, threads: int | None = None
) -> Outcome:
    """`cap` is in GB, for `ulimit -d`."""
    limit = f"ulimit -d {int(cap * 1e9 / 1024)} && " if cap else ""
    setting = f"OMP_NUM_THREADS={threads} " if threads else ""
    line = list(map(str, [sys.executable, TRAIN, *words, f"run_dir={folder}"]))
    started = time.perf_counter()
    job = psutil.Popen(["sh", "-c", f'{limit}{setting}exec "$@"', "sh", *line], stdout=sys.stderr)
    peaks: dict[int, tuple[int, ...]] = {}
    while job.poll() is None:
        with contextlib.suppress(psutil.Error):
            for process in (job, *job.children(recursive=True)):
                used = process.memory_info()
                now = used.rss, used.rss - used.shared, process.io_counters().read_chars
                peaks[process.pid] = tuple(map(max, now, peaks.get(process.pid, now)))
        time.sleep(SECONDS_BETWEEN_LOOKS)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, line)
    seconds = time.perf_counter() - started
    resident, own, read = zip(*peaks.values(), strict=True)
    scores = json.loads((folder / "metrics.json").read_text(encoding="utf-8"))
    return Outcome(
        seconds, scores, max(resident) / 1e9, max(own) / 1e9, peaks[job.pid][1] / 1e9, sum(read) / 1e9
    )
