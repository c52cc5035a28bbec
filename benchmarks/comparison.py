"""Timing the contenders of one case in turn."""

import argparse
from collections.abc import Iterator

from benchmarks.catalogue import CASES, HEADLINES
from benchmarks.data import Data
from benchmarks.rows import Row
from benchmarks.timing import timed

OURS = "torchreduce"


def compare(name: str, data: Data, options: argparse.Namespace) -> Iterator[Row]:
    case, our_seconds = CASES[name][1](data), 0.0
    for contender, function in case.contenders.items():
        if (our_seconds and options.alone) or ("(GPU)" in contender and options.device == "cpu"):
            continue
        if options.headlines and our_seconds and contender != HEADLINES.get(name):
            continue
        row: Row = {"contender": contender, "seconds": None, "× ours": None, "peak GB": None}
        patience = options.patience if is_peer(contender) else None
        try:
            timing = timed(function, case.x, options.device, options.threads, patience)
        except ModuleNotFoundError as error:
            yield row | {"quality": f"not timed: it needs {error.name}"}
        except TimeoutError:
            yield row | {"quality": f"stopped after {patience:.0f} s, with its warm-up"}
        else:
            our_seconds = our_seconds or timing.seconds
            yield row | {
                "seconds": timing.seconds,
                "× ours": timing.seconds / our_seconds,
                "peak GB": round(timing.peak_bytes / 1e9, 2),
                "quality": f"{case.measure} {case.judge(timing.result):.5g}",
            }


def is_peer(contender: str) -> bool:
    return not contender.startswith(OURS)


def fastest_peer(rows: list[Row]) -> Row | None:
    peers = [row for row in rows if is_peer(row["contender"]) and row["seconds"]]
    return min(peers, key=lambda row: row["seconds"], default=None)
