"""The command: it prints each benchmark's rows as they come, and after a whole run it writes the page."""

import argparse
import itertools
import os
from functools import partial
from pathlib import Path

from benchmarks.avx2 import restart_with_avx2
from benchmarks.catalogue import CASES, HEADLINES
from benchmarks.comparison import compare
from benchmarks.data import Data
from benchmarks.page import write_headlines, write_page
from benchmarks.record import Record
from benchmarks.rows import Row, table_lines
from benchmarks.studies import STUDIES

ROOT = Path(__file__).parents[1]
BENCHMARKS = {name: partial(compare, name) for name in CASES} | STUDIES


def main(description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"by default, all of: {', '.join(BENCHMARKS)}")
    parser.add_argument(
        "--root", type=Path, default=Path("datasets"), help="where MNIST is, or is downloaded to"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--patience", type=float, default=240, help="the seconds that a peer may take")
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this, for a quick trial")
    parser.add_argument("--seed", type=int, default=0, help="of the sizes in everyday")
    parser.add_argument("--only", default="", help="a pattern for the jobs of everyday and large")
    parser.add_argument(
        "--headlines", action="store_true", help="run the main jobs, and write their own page"
    )
    parser.add_argument("--avx2", action="store_true", help="use no later instructions of an x86 processor")
    options = parser.parse_args()
    if options.avx2:
        restart_with_avx2()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")
    data = Data(options.root, options.shrink)
    if options.names or options.alone or options.only or options.shrink > 1:
        for name in options.names or BENCHMARKS:
            _run(name, data, options)
        return
    record = Record(ROOT / "build" / ("headlines.json" if options.headlines else "benchmarks.json"), options)
    for name in [*HEADLINES, "long_tables"] if options.headlines else BENCHMARKS:
        if name not in record.results:
            record.add(name, _run(name, data, options))
    (write_headlines if options.headlines else write_page)(ROOT / "docs", record.setting, record.results)


def _run(name: str, data: Data, options: argparse.Namespace) -> list[Row]:
    print(f"\n{name}", flush=True)
    shown, kept = itertools.tee(BENCHMARKS[name](data, options))
    for line in table_lines(shown):
        print(line, flush=True)
    return list(kept)
