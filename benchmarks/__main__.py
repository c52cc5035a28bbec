"""Time torchreduce and its peers on the same data and threads. Run nothing else meanwhile."""

import argparse
import importlib
import os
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
            print(f"| {name} | {contender} | needs {error.name} |")
            continue
        our_seconds = our_seconds or timing.seconds
        figures = f"{timing.seconds:.3g} | {timing.seconds / our_seconds:.1f} | {timing.peak_bytes / 1e9:.2f}"
        print(
            f"| {name} | {contender} | {figures} | {case.measure} {case.judge(timing.result):.6g} |",
            flush=True,
        )


def main() -> None:
    # Imported here: each contender's process loads this file, and must not be charged for torch.
    cases = importlib.import_module("benchmarks.cases").CASES
    studies = importlib.import_module("benchmarks.studies").STUDIES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default, all of: {', '.join([*cases, *studies])}")
    parser.add_argument(
        "--root", type=Path, default=Path("datasets"), help="where MNIST is, or is downloaded to"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this, for a quick trial")
    parser.add_argument("--seed", type=int, default=0, help="of the sizes in everyday")
    parser.add_argument("--only", default="", help="a pattern for the names of the jobs in everyday")
    options = parser.parse_args()
    if unknown := set(options.names) - {*cases, *studies}:
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")
    data = importlib.import_module("benchmarks.data").Data(options.root, options.shrink)
    names = options.names or [*cases, *studies]
    if names[0] in cases:
        print("| benchmark | contender | seconds | × ours | peak GB | quality |\n" + "|---" * 6 + "|")
    for name in names:
        studies[name](data, options) if name in studies else compare(name, cases[name](data), options)


if __name__ == "__main__":
    main()
