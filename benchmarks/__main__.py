"""Time torchreduce and its peers on the same data and threads. Run nothing else meanwhile."""

import argparse
import importlib
import os
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.timing import timed


def compare(name: str, case: Any, options: argparse.Namespace) -> None:
    our_seconds = 0.0
    for contender, function in case.contenders.items():
        if (our_seconds and options.alone) or ("(GPU)" in contender and options.device == "cpu"):
            continue
        try:
            timing = timed(function, case.x, options.device, options.threads)
        except ModuleNotFoundError as error:
            print(f"| {name} | {contender} | needs {error.name}: pip install '.[benchmark]' |")
            continue
        our_seconds = our_seconds or timing.seconds
        figures = f"{timing.seconds:.2f} | {timing.seconds / our_seconds:.1f} | {timing.peak_bytes / 1e9:.2f}"
        print(
            f"| {name} | {contender} | {figures} | {case.measure} {case.judge(timing.result):.6g} |",
            flush=True,
        )


def growth(data: Any, options: argparse.Namespace) -> None:
    """Each method with its defaults on 7,000 and on 70,000 digits in 50 dimensions (their sizes, for NMF)."""
    contenders = importlib.import_module("benchmarks.contenders")
    print(
        "\n| method | seconds, 7,000 | 70,000 | growth | MB, 7,000 | 70,000 | growth |\n" + "|---" * 7 + "|"
    )
    for method in (
        kind.__name__ for kind in importlib.import_module("torchreduce.methods.registry").METHODS.values()
    ):
        sets = [abs(data.some(n)) if method == "NMF" else data.some(n) for n in (7000, 70_000)]
        small, large = (
            timed(partial(contenders.ours, method), x, options.device, options.threads) for x in sets
        )
        times = f"{small.seconds:.3g} | {large.seconds:.3g} | {large.seconds / small.seconds:.1f}"
        less, more = max(1, small.fit_bytes / 1e6), max(1, large.fit_bytes / 1e6)
        sizes = f"{less:.0f} | {more:.0f} | {more / less:.1f}"
        print(f"| {method} | {times} | {sizes} |", flush=True)


def processes(data: Any, options: argparse.Namespace) -> None:
    """Two processes of one thread against one, on all of MNIST."""
    seconds_with = importlib.import_module("benchmarks.processes").seconds_with
    build = importlib.import_module("benchmarks.contenders").build
    print("\n| method | seconds, 1 process | 2 processes | gain |\n" + "|---" * 4 + "|")
    for method, x, k in (("TSNE", data.reduced, 2), ("NMF", data.mnist.values, 32)):
        one, two = (seconds_with(world, build(method, "cpu", n_components=k), x) for world in (1, 2))
        print(f"| {method} | {one:.2f} | {two:.2f} | {one / two:.2f} |", flush=True)


STUDIES = {"growth": growth, "processes": processes}


def main() -> None:
    # Imported here: each contender's process loads this file, and must not be charged for torch.
    cases = importlib.import_module("benchmarks.cases").CASES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default, all of: {', '.join([*cases, *STUDIES])}")
    parser.add_argument(
        "--root", type=Path, default=Path("datasets"), help="where MNIST is, or is downloaded to"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this, for a quick trial")
    options = parser.parse_args()
    if unknown := set(options.names) - {*cases, *STUDIES}:
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")
    data = importlib.import_module("benchmarks.data").Data(options.root, options.shrink)
    print("| benchmark | contender | seconds | × ours | peak GB | quality |\n" + "|---" * 6 + "|")
    for name in options.names or [*cases, *STUDIES]:
        STUDIES[name](data, options) if name in STUDIES else compare(name, cases[name](data), options)


if __name__ == "__main__":
    main()
