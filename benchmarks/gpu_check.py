"""On a real GPU: test every kernel and the contract, time each method, and write one table.

Each stage is a process with a share of eight minutes, so one that hangs costs only its own rows.
"""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import gpu_timing

ROOT = Path(__file__).parents[1]
# The tests of each stage, and its seconds.
SUITES = {
    "kernels and neighbour search": (["tests/ops/test_kernels.py", "tests/gpu/test_sieve.py"], 100),
    "contract": (["tests/methods/test_contract.py"], 150),
}
TIMING_SECONDS = {"torchreduce": 120, "flashlib": 50, "torchdr": 60}


def run_stage(words: list[str], seconds: float) -> tuple[bool, list[str]]:
    """Whether it ended well, and the lines that it printed."""
    with tempfile.TemporaryFile("w+") as output:
        stage = subprocess.Popen(
            [sys.executable, "-m", *words], cwd=ROOT, stdout=output, start_new_session=True
        )
        try:
            stage.wait(seconds)
        except subprocess.TimeoutExpired:
            output.write(f"\nstopped after {seconds:.0f} s\n")
        finally:
            if stage.poll() is None:
                os.killpg(stage.pid, signal.SIGKILL)
        output.seek(0)
        return stage.wait() == 0, output.read().splitlines()


def test(options: argparse.Namespace) -> tuple[bool, list[str]]:
    workers = ["-n", str(min(8, os.cpu_count() or 1))] if importlib.util.find_spec("xdist") else []
    verdicts, sentences = [], []
    for name, (files, seconds) in SUITES.items():
        words = ["pytest", "-q", "--tb=short", f"--gpu={options.gpu}", "-k", options.only, *workers, *files]
        has_passed, lines = run_stage(words, seconds * options.patience)
        print(*([] if has_passed else lines[-200:]), sep="\n", file=sys.stderr)
        verdicts.append(has_passed)
        sentences.append(f"Tests of the {name}: {lines[-1] if lines else 'they did not start'}.")
    return all(verdicts), sentences


def time_all(library: str, options: argparse.Namespace) -> dict[str, str]:
    if not importlib.util.find_spec(library):
        return dict.fromkeys(gpu_timing.JOBS, "not installed | ")
    words = ["benchmarks.gpu_timing", library, options.gpu, str(options.root), str(options.shrink)]
    lines = run_stage(words, TIMING_SECONDS[library] * options.patience)[1]
    return dict(json.loads(line) for line in lines if line.startswith('["'))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-check.md"))
    parser.add_argument("--root", type=Path, default=Path("datasets"), help="where MNIST is, if anywhere")
    parser.add_argument("--gpu", choices=["real", "pretend"], default="real", help="pretend, to rehearse")
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this")
    parser.add_argument("--only", default="", help="a pytest expression for the tests to run")
    parser.add_argument("--patience", type=float, default=1, help="multiply every time limit by this")
    options = parser.parse_args()
    options.root = options.root.resolve()
    if options.gpu == "real" and not torch.cuda.is_available():
        sys.exit("error: torch finds no usable CUDA device.")
    has_passed, sentences = test(options)
    ours, *theirs = (time_all(library, options) for library in TIMING_SECONDS)
    rows = [
        f"| {job} | {' | '.join(times.get(job, 'not reached | ') for times in (ours, *theirs))} |"
        for job in gpu_timing.JOBS
    ]
    header = (
        "| job | seconds | quality | flashlib's seconds | its quality | TorchDR's seconds | its quality |\n"
    )
    header += "|---" * 7 + "|"
    text = "\n".join([" ".join([ours.get("setting", ""), *sentences]), "", header, *rows, ""])
    options.output.write_text(text, encoding="utf-8")
    print(text)
    is_timed = all(ours.get(job, "?")[0].isdigit() for job in gpu_timing.JOBS)
    sys.exit(0 if has_passed and is_timed else "error: a test failed, or one of our methods was not timed.")


if __name__ == "__main__":
    main()
