"""Best-first search along the links of a rough graph, which finds the neighbours of each row's neighbours.

Every row walks by itself on a graph that does not change, so no result depends on the threads or processes.
The rows are `ByteRows` or `SparsePoints`, whose methods `set_query` and `measure` are compiled into the walk.
"""

from typing import Any

import numpy as np
from numba.extending import overload

from torchreduce.ops.search.sparse_index_cpu import SparsePoints
from torchreduce.ops.search.walk.byte_rows import ByteRows
from torchreduce.runtime.compiling import INLINED, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import bits_of, cell, from_bits, prefetch

FORWARD, DEGREE = 16, 32  # a row's links to its own nearest, and all its links
AT_ONCE = 4  # rows whose links are followed together, so that their reads from memory overlap
EMPTY = 2**63 - 1
ROW_BITS = 2**32 - 1


def linked(nearest: np.ndarray, rows: slice) -> np.ndarray:
    """For each of `rows`: its `FORWARD` nearest; rows that have it among theirs; and the next row."""
    links = np.empty((rows.stop - rows.start, DEGREE), np.int32)
    in_parallel(_link, len(links), min(10 * nearest.size, 9e5), rows.start, nearest, links)  # each reads all
    return links


@kernel
def _link(start: int, stop: int, first: int, nearest: np.ndarray, links: np.ndarray) -> None:
    n = len(nearest)
    filled = np.full(stop - start, FORWARD, np.uint8)
    for row in range(start, stop):
        for slot in range(DEGREE):
            links[row, slot] = nearest[first + row, slot] if slot < FORWARD else (first + row + 1) % n
    for first_rank in range(0, FORWARD, FORWARD // 2):  # the nearer half have first claim
        for source in range(n):
            for rank in range(FORWARD // 2):
                ahead = cell(nearest, min(source + 8, n - 1) * FORWARD + first_rank + rank) - first
                prefetch(links, (ahead if start <= ahead < stop else start) * DEGREE + FORWARD // 2)
            for rank in range(FORWARD // 2):
                row = cell(nearest, source * FORWARD + first_rank + rank) - first
                if np.uint64(row - start) < np.uint64(stop - start):
                    slot = cell(filled, row - start)
                    is_new = slot < DEGREE - 1
                    for known in range(FORWARD):
                        is_new &= cell(links, row * DEGREE + known) != source
                    following = first + row + 1
                    links[np.uint32(row), slot] = source if is_new else following * (following < n)
                    filled[np.uint64(row - start)] += is_new


def walk(
    rows: ByteRows | SparsePoints, links: np.ndarray, asked: np.ndarray, count: int, reach: float, room: int
) -> tuple[np.ndarray, float]:
    """The `count` nearest that each of `asked` finds, and the mean number of rows that it measured.

    A walk follows the links of each row whose gap is within `reach` times that of the last of those `count`,
    but only among the nearest `room`. An outlier has many such rows, and so gets the longer walk it needs.
    """
    found, work = np.empty((len(asked), count), np.int32), np.zeros(len(asked), np.int32)
    arguments = rows, rows.blank_query(), links, asked, np.float32(reach), room, found, work
    in_parallel(_walk, len(asked), 200 * found.size, *arguments)
    return found, work.sum() / max(1, len(work))


@kernel
def _walk(
    start: int,
    stop: int,
    rows: Any,
    blank: np.ndarray,
    links: np.ndarray,
    asked: np.ndarray,
    reach: float,
    room: int,
    found: np.ndarray,
    work: np.ndarray,
) -> None:
    """A key in `best` has a gap's bits, a row, and a last bit that says whether its links were followed."""
    count = found.shape[1]
    is_seen, seen = np.zeros(len(links), np.uint8), np.empty(len(links) + 1, np.int32)
    best = np.full(room + 2, -1)  # sorted, from place 1 to place `held`
    gaps, keys = np.empty(AT_ONCE * DEGREE, np.float32), np.empty(AT_ONCE * DEGREE, np.int64)
    query = blank.copy()
    for place in range(start, stop):
        own = asked[place]
        _set_query(rows, query, own, asked[max(start, place - 1)])
        is_seen[own], seen[0] = 1, own
        measured, met = 1, _follow(links, own, is_seen, seen, 1)
        held, first_open = 0, 1
        within_reach = worth_keeping = EMPTY
        while True:
            _measure(rows, query, own, seen[measured:met], gaps)
            kept = 0
            for entry in range(met - measured):
                key = _key(max(cell(gaps, entry), np.float32(0))) | cell(seen, measured + entry) << 1
                keys[np.uint64(kept)] = key
                kept += key < worth_keeping
            for entry in range(kept):
                first_open = min(first_open, _insert(best, held, cell(keys, entry)))
                held = min(held + 1, room)
            if held >= count:
                within_reach = _key(reach * from_bits(np.int32(cell(best, count) >> 32)))
                worth_keeping = min(
                    max(within_reach, cell(best, count)), cell(best, room) if held == room else EMPTY
                )
                while cell(best, held) > worth_keeping:
                    held -= 1
            measured, followed = met, 0
            while followed < AT_ONCE and first_open <= held and cell(best, first_open) < within_reach:
                entry = cell(best, first_open)
                if not entry & 1:
                    best[np.uint64(first_open)] = entry | 1
                    met = _follow(links, (entry & ROW_BITS) >> 1, is_seen, seen, met)
                    followed += 1
                first_open += 1
            if not followed:
                break
            for slot in range(first_open, min(first_open + AT_ONCE, held + 1)):
                at = ((cell(best, slot) & ROW_BITS) >> 1) * DEGREE
                prefetch(links, at), prefetch(links, at + FORWARD)
        for slot in range(count):
            found[place, slot] = (cell(best, slot + 1) & ROW_BITS) >> 1
        for entry in range(met):
            is_seen[np.uint32(cell(seen, entry))] = 0
        work[place] = met


@inline
def _key(gap: float) -> Any:
    return np.int64(bits_of(gap)) << 32


@inline
def _insert(best: np.ndarray, held: int, key: int) -> int:
    slot = held + 1
    while cell(best, slot - 1) > key:
        best[np.uint64(slot)] = cell(best, slot - 1)
        slot -= 1
    best[np.uint64(slot)] = key
    return slot


@inline
def _follow(links: np.ndarray, row: int, is_seen: np.ndarray, seen: np.ndarray, count: int) -> int:
    """Add the row's links that are new to the first `count` of `seen`. Gives the new count."""
    for slot in range(DEGREE):
        other = np.uint32(cell(links, row * DEGREE + slot))
        seen[np.uint64(count)] = other
        count += 1 - cell(is_seen, other)
        is_seen[other] = 1
    return count


# numba has no methods, so each of these compiles to the method of the rows' own class.
def _set_query(self: Any, query: np.ndarray, own: int, last: int) -> None:
    self.set_query(query, own, last)


def _measure(self: Any, query: np.ndarray, own: int, others: np.ndarray, gaps: np.ndarray) -> None:
    self.measure(query, own, others, gaps)


overload(_set_query, INLINED, strict=False)(lambda self, *_: self.instance_class.set_query)
overload(_measure, INLINED, strict=False)(lambda self, *_: self.instance_class.measure)
