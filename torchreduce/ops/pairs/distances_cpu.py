"""Dissimilarities, for a strip of 32 rows at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.pairs.distances import ABSOLUTE, CATEGORY, PRESENCE, SQUARE
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import (
    LANES,
    absolute,
    cell,
    if_known,
    if_positive,
    load,
    maximum,
    minimum,
    root,
    store,
    zeros,
)

STRIP = 4 * LANES
BATCH = 64  # output rows that share a strip while it is in cache


def euclidean(a: Tensor, b: Tensor) -> Tensor:
    return between(a, b, torch.full((a.shape[1],), SQUARE, device=a.device))


def between(a: Tensor, b: Tensor, rules: Tensor) -> Tensor:
    if STRIP <= len(a) < min(len(b), b.shape[1]):  # the result is less to transpose than b is
        return between(b, a, rules).T.contiguous()
    return _compare(array(a), np.zeros(len(a), np.int64), b, len(b), rules)


def at_offsets(x: Tensor, offsets: Tensor, rules: Tensor) -> Tensor:
    return _compare(array(x[:0]), array(offsets), torch.cat([x, x]), len(x), rules)


def _compare(rows: np.ndarray, shifts: np.ndarray, b: Tensor, n: int, rules: Tensor) -> Tensor:
    # An odd number of cache lines between columns keeps them out of each other's cache sets.
    columns = b.new_zeros(b.shape[1], ((len(b) + STRIP) // 16 + 1 | 1) * 16)
    columns[:, : len(b)] = b.T
    result = np.empty((len(shifts), n), rows.dtype)
    pieces = -(-len(shifts) // BATCH) * -(-n // STRIP)
    cost = result.size * (1 + b.shape[1] / 16)
    in_parallel(_fill, pieces, cost, rows, shifts, array(columns), array(rules), result)
    return torch.from_numpy(result)


@kernel
def _fill(
    start: int,
    stop: int,
    rows: np.ndarray,
    shifts: np.ndarray,
    columns: np.ndarray,
    rules: np.ndarray,
    result: np.ndarray,
) -> None:
    """result[r, j] compares column j + shifts[r] with rows[r] or, if there are none, with column j."""
    height, n = result.shape
    strips, spare = -(-n // STRIP), np.empty((1, STRIP), result.dtype)
    for piece in range(start, stop):
        top, j = piece // strips * BATCH, piece % strips * STRIP
        for r in range(top, min(top + BATCH, height)):
            if rules[0] <= ABSOLUTE:
                values = _norms(rows, r, columns, j, shifts[r], rules[0] == SQUARE)
            else:
                values = _ratios(rows, r, columns, j, shifts[r], rules)
            if j + STRIP <= n:
                for part in range(4):
                    store(result, r * n + j + part * LANES, values[part])
            else:
                for part in range(4):
                    store(spare, part * LANES, values[part])
                for last in range(j, n):
                    result[r, last] = spare[0, last - j]


@inline
def _strip(columns: np.ndarray, column: int, j: int) -> Any:
    at = column * columns.shape[1] + j
    first, second = load(columns, at), load(columns, at + LANES)
    return first, second, load(columns, at + 2 * LANES), load(columns, at + 3 * LANES)


@inline
def _left(rows: np.ndarray, r: int, columns: np.ndarray, column: int, j: int) -> Any:
    if len(rows) == 0:
        return _strip(columns, column, j)
    value = cell(rows, r * rows.shape[1] + column) - zeros(rows)
    return value, value, value, value


@inline
def _norms(rows: np.ndarray, r: int, columns: np.ndarray, j: int, shift: int, square: bool) -> Any:
    s0 = s1 = s2 = s3 = zeros(columns)
    for column in range(len(columns)):
        a, b = _left(rows, r, columns, column, j), _strip(columns, column, j + shift)
        d0, d1, d2, d3 = a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]
        if square:
            s0, s1, s2, s3 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2, s3 + d3 * d3
        else:
            s0, s1, s2, s3 = s0 + absolute(d0), s1 + absolute(d1), s2 + absolute(d2), s3 + absolute(d3)
    return (root(s0), root(s1), root(s2), root(s3)) if square else (s0, s1, s2, s3)


@inline
def _ratios(rows: np.ndarray, r: int, columns: np.ndarray, j: int, shift: int, rules: np.ndarray) -> Any:
    s0 = s1 = s2 = s3 = (zeros(columns), zeros(columns), zeros(columns))
    for column in range(len(columns)):
        a, b = _left(rows, r, columns, column, j), _strip(columns, column, j + shift)
        rule = rules[column]
        s0, s1 = _add(s0, a[0], b[0], rule), _add(s1, a[1], b[1], rule)
        s2, s3 = _add(s2, a[2], b[2], rule), _add(s3, a[3], b[3], rule)
    return _divide(s0), _divide(s1), _divide(s2), _divide(s3)


@inline
def _add(sums: Any, a: Any, b: Any, rule: int) -> Any:
    """The numerator, the denominator and the count of shared columns, with one more column."""
    gap = absolute(a - b)
    size = shared = if_known(gap, 1)
    if rule == CATEGORY:
        gap = minimum(1, gap)
    elif rule >= PRESENCE:
        size = if_known(gap, maximum(a, b) if rule == PRESENCE else a + b)
    return sums[0] + if_known(gap, gap), sums[1] + size, sums[2] + shared


@inline
def _divide(sums: Any) -> Any:
    numerator, denominator, shared = sums
    return if_positive(denominator, numerator / denominator) * (shared / shared)  # NaN for 0 / 0
