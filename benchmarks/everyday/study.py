"""Running the everyday jobs, and listing the worst first."""

import argparse
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.data import Data
from benchmarks.everyday import files, functions, methods
from benchmarks.everyday.job import Job, run
from benchmarks.everyday.tables import Tables

GROUPS: dict[str, Callable[[Tables], Iterator[Job]]] = {**methods.GROUPS, **functions.GROUPS, **files.GROUPS}


def everyday(data: Data, options: argparse.Namespace) -> None:
    """All in one process, as in a notebook. Each row goes to the standard error as soon as it is known."""
    outcomes = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        warnings.catch_warnings(action="ignore"),
        threadpool_limits(options.threads),
    ):
        tables = Tables(options.seed, data.shrink, options.device, Path(scratch))
        for name in filter(re.compile(options.only).search, GROUPS):
            for job in GROUPS[name](tables):
                outcomes.append(run(name, job._replace(peer=None) if options.alone else job))
                print(outcomes[-1].row(), file=sys.stderr, flush=True)
    print("\n| job | table | seconds | peer | ratio | quality, ours / peer | |\n" + "|---" * 7 + "|")
    for outcome in sorted(outcomes, key=lambda outcome: (not outcome.is_behind, outcome.ratio)):
        print(outcome.row())
