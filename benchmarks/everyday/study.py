"""Running the everyday jobs."""

import argparse
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.data import Data
from benchmarks.everyday import files, functions, methods
from benchmarks.everyday.job import Job, run
from benchmarks.everyday.tables import Tables
from benchmarks.rows import Row

GROUPS: dict[str, Callable[[Tables], Iterator[Job]]] = {**methods.GROUPS, **functions.GROUPS, **files.GROUPS}


def everyday(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    """All in one process, as in a notebook."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        warnings.catch_warnings(action="ignore"),
        threadpool_limits(options.threads),
    ):
        tables = Tables(options.seed, data.shrink, options.device, Path(scratch))
        for name in filter(re.compile(options.only).search, GROUPS):
            for job in GROUPS[name](tables):
                yield run(name, job._replace(peer=None) if options.alone else job)
