"""A rough graph of dense rows, from two levels of overlapping parts around randomly chosen leaders.

A row is a query in its nearest leaf alone, and a candidate in several. No two leaves then write to one row.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.search.kd_tree import tree_order
from torchreduce.ops.search.scan_cpu import GROUP, six_products
from torchreduce.ops.search.walk.byte_rows import ByteRows, facts_of, fetch, widen
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.stages import all_rows_of
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import (
    BROAD,
    MULTIPLIES_PAIRS,
    as_floats,
    broad_load,
    broad_zeros,
    cell,
    maximum,
    minimum,
    store,
    tagged,
)

LEAF_ROWS = 64  # on average
OVERLAP = 3  # the parts that a row joins, and the leaves that it joins in each
MOST_CANDIDATES = 2**13  # of a group. Their places take the lowest bits of their squared distances
FAR = 3e38


def rough_graph(
    rows: ByteRows, count: int, draws: np.random.Generator, shard: Shard
) -> tuple[Tensor, Tensor]:
    """All the rows, leaf by leaf; and for each of them `count` near rows, of which some may repeat."""
    n = len(rows.codes)
    leaders = _chained(rows, draws.choice(n, math.isqrt(n // LEAF_ROWS) + 1, replace=False))
    choices = array(all_rows_of("grouping", n, functools.partial(_parts_of, rows, leaders), shard)[0])
    homes = np.r_[0, np.bincount(choices[:, 0], minlength=len(leaders)).cumsum()]
    order, near = all_rows_of(
        "first neighbours", n, functools.partial(_searched, rows, choices, homes, count), shard, 8
    )
    return order, near


def _parts_of(rows: ByteRows, leaders: np.ndarray, some: slice) -> list[Tensor]:
    own = np.arange(some.start, some.stop)
    choices = np.empty((len(own), OVERLAP), np.int32)

    def choose(start: int, stop: int) -> None:
        choices[start:stop] = _nearest_within(rows, own[start:stop], leaders, OVERLAP)

    in_parallel(choose, len(own), len(own) * len(leaders) * rows.width / 50)
    return [torch.from_numpy(choices)]


def _searched(
    rows: ByteRows, choices: np.ndarray, homes: np.ndarray, count: int, some: slice
) -> list[Tensor]:
    """Those places of the result. The rows that are at home in part i start at place `homes[i]`."""
    first, last = homes.searchsorted(some.start, "right") - 1, homes.searchsorted(some.stop)
    members, starts = _grouped(choices, first, last)
    order = np.empty(homes[last] - homes[first], np.int64)
    near = np.empty((len(order), count), np.int32)

    def search(start: int, stop: int) -> None:
        for part in range(start, stop):
            places = slice(*homes[first + part : first + part + 2] - homes[first])
            if size := places.stop - places.start:
                order[places], near[places] = _search_part(
                    rows, members[starts[part] : starts[part + 1]], size, count
                )

    in_parallel(search, last - first, 50 * len(order) * rows.width)
    wanted = slice(some.start - homes[first], some.stop - homes[first])
    return [torch.from_numpy(order[wanted]), torch.from_numpy(near[wanted])]


def _chained(rows: ByteRows, leaders: np.ndarray) -> np.ndarray:
    """In an order in which near leaders follow each other, so that near rows are near in memory."""
    return leaders[tree_order(rows.take(leaders).decoded(), 2)]


def _search_part(rows: ByteRows, members: np.ndarray, size: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `size` of `members` are at home in the part. Gives them by leaf, and their nearest."""
    part = rows.take(members)
    leaders = _chained(part, np.arange(0, size, max(LEAF_ROWS, size // MOST_CANDIDATES + 1)))
    choices = _nearest_within(part, np.arange(len(members)), leaders, min(OVERLAP, len(leaders)))
    candidates, starts = _grouped(choices, 0, len(leaders))
    queries, firsts = _grouped(choices[:size, :1], 0, len(leaders))
    groups = np.c_[firsts[:-1], firsts[1:], starts[:-1], starts[1:]]
    found = _nearest_within(part, queries, candidates, count + 1, groups)
    return members[queries], members.astype(np.int32)[candidates].take(found[:, 1:])


def _grouped(choices: np.ndarray, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the groups from `first` up to `last`, first choices first; and where each group starts."""
    rows = [np.flatnonzero((chosen >= first) & (chosen < last)) for chosen in choices.T]
    groups = np.concatenate([chosen[some] - first for chosen, some in zip(choices.T, rows, strict=True)])
    order = groups.astype(np.uint16).argsort(kind="stable")  # which NumPy does in linear time
    return np.concatenate(rows)[order], np.r_[0, np.bincount(groups, minlength=last - first).cumsum()]


def _nearest_within(
    rows: ByteRows, queries: np.ndarray, candidates: np.ndarray, count: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """For each of `queries`, the places in `candidates` of its `count` nearest, on one thread.

    A row of `groups` has a range of the queries, and then the range of the candidates that they may choose.
    """
    if groups is None:
        groups = np.array([[0, len(queries), 0, len(candidates)]])
    depth, kind = (-(-rows.width // 2), np.int32) if MULTIPLIES_PAIRS else (rows.width, np.float32)
    codes = np.zeros((min(MOST_CANDIDATES, np.diff(groups[:, 2:]).max()) + GROUP, depth), kind)
    found = np.empty((len(queries), count), np.int32)
    _choose(rows, queries, candidates, groups, codes, found)
    return found


@kernel
def _choose(
    rows: ByteRows,
    queries: np.ndarray,
    candidates: np.ndarray,
    groups: np.ndarray,
    codes: np.ndarray,
    found: np.ndarray,
) -> None:
    """Each lane is a query. Its nearest so far stay sorted by minima and maxima alone, with no branch."""
    depth, count = codes.shape[1], found.shape[1]
    panel, code = np.zeros((depth, BROAD), codes.dtype), np.zeros(depth, codes.dtype)
    facts, own = np.zeros((len(codes), 2), np.float32), np.zeros((2, BROAD), np.float32)
    best = np.empty((count, BROAD), np.float32)
    for group in range(len(groups)):
        top, bottom, first = groups[group, 0], groups[group, 1], groups[group, 2]
        size = min(MOST_CANDIDATES, groups[group, 3] - first) if bottom > top else 0
        for place in range(size):
            fetch(rows, candidates[first + min(place + 8, size - 1)])
            widen(rows, candidates[first + place], codes[place])
            facts[place, 0], facts[place, 1] = facts_of(rows, candidates[first + place])
        for place in range(size, size + GROUP):
            facts[place, 0], facts[place, 1] = 0, FAR
        for start in range(top, bottom, BROAD):
            members = min(BROAD, bottom - start)
            for slot in range(members):
                fetch(rows, queries[min(start + BROAD + slot, bottom - 1)])
                widen(rows, queries[start + slot], code)
                own[0, slot], own[1, slot] = facts_of(rows, queries[start + slot])
                for line in range(depth):
                    panel[line, slot] = code[line]
            for rank in range(count):
                store(best, rank * BROAD, broad_zeros(best) + np.inf)
            for place in range(0, size, GROUP):
                a, b, c, d, e, f = six_products(panel, 0, codes, place, depth)
                keys = (
                    _key(a, own, facts, place),
                    _key(b, own, facts, place + 1),
                    _key(c, own, facts, place + 2),
                )
                _insert(best, *keys)
                keys = (
                    _key(d, own, facts, place + 3),
                    _key(e, own, facts, place + 4),
                    _key(f, own, facts, place + 5),
                )
                _insert(best, *keys)
            places = best.view(np.int32)
            for slot in range(members):
                for rank in range(count):
                    found[start + slot, rank] = first + min(
                        places[rank, slot] & (MOST_CANDIDATES - 1), size - 1
                    )


@inline
def _key(products: Any, own: np.ndarray, facts: np.ndarray, place: int) -> Any:
    unit, square = cell(facts, 2 * place), cell(facts, 2 * place + 1)
    squares = square + broad_load(own, BROAD) - as_floats(products) * (broad_load(own, 0) * (unit + unit))
    return tagged(maximum(squares, 1e-30), place, MOST_CANDIDATES - 1)


@inline
def _insert(best: np.ndarray, a: Any, b: Any, c: Any) -> None:
    for at in range(0, best.size, BROAD):
        kept = broad_load(best, at)
        kept, a = minimum(kept, a), maximum(kept, a)
        kept, b = minimum(kept, b), maximum(kept, b)
        kept, c = minimum(kept, c), maximum(kept, c)
        store(best, at, kept)
