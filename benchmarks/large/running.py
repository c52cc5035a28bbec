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
    read: float  # GB that the processes asked of files during the fit, without those that they mapped
    sent: float  # GB over the loopback interface
    scratch: float  # the most GB in the run's scratch folder


def killed_at(sign: str, words: Sequence[Any], folder: Path) -> None:
    """Kill all the command's processes, with no notice, once a file in its folder matches the pattern."""
    job = psutil.Popen(line := _line(words, folder), stdout=sys.stderr)
    while not any(folder.glob(sign)):
        if job.poll() is not None:
            raise subprocess.CalledProcessError(job.returncode, line)
        time.sleep(SECONDS_BETWEEN_LOOKS)
    for process in (processes := [job, *job.children(recursive=True)]):
        process.kill()
    psutil.wait_procs(processes, timeout=10)


def _line(words: Sequence[Any], folder: Path) -> list[str]:
    return list(map(str, [sys.executable, TRAIN, *words, f"run_dir={folder}"]))


def run_command(
    words: Sequence[Any], folder: Path, cap: float | None = None, threads: int | None = None
) -> Outcome:
    """`cap` is in GB, for `ulimit -d`."""
    limit = f"ulimit -d {int(cap * 1e9 / 1024)} && " if cap else ""
    setting = f"OMP_NUM_THREADS={threads} " if threads else ""
    line = _line(words, folder)
    started, sent, scratch = time.perf_counter(), _loopback_bytes(), 0
    job = psutil.Popen(["sh", "-c", f'{limit}{setting}exec "$@"', "sh", *line], stdout=sys.stderr)
    peaks: dict[int, tuple[int, ...]] = {}
    while job.poll() is None:
        with contextlib.suppress(psutil.Error, FileNotFoundError):
            scratch = max(scratch, sum(path.stat().st_size for path in folder.glob("scratch/*")))
            for process in (job, *job.children(recursive=True)):
                used = process.memory_info()
                # Drawing the figures reads gigabytes of fonts.
                asked = 0 if (folder / "last.ckpt").exists() else process.io_counters().read_chars
                now = used.rss, used.rss - used.shared, asked
                peaks[process.pid] = tuple(map(max, now, peaks.get(process.pid, now)))
        time.sleep(SECONDS_BETWEEN_LOOKS)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, line)
    seconds = time.perf_counter() - started
    resident, own, read = zip(*peaks.values(), strict=True)
    scores = json.loads((folder / "metrics.json").read_text(encoding="utf-8"))
    sizes = max(resident), max(own), peaks[job.pid][1], sum(read), _loopback_bytes() - sent, scratch
    return Outcome(seconds, scores, *(size / 1e9 for size in sizes))


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent
