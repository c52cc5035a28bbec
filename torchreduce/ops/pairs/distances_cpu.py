"""Dissimilarities, for a strip of 64 rows at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.pairs.blocks_cpu import fill_blocks
from torchreduce.ops.pairs.distances import ABSOLUTE, CATEGORY, PRESENCE, SQUARE
from torchreduce.ops.pairs.euclidean_cpu import by_products
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.tiles import empty
from torchreduce.runtime.vectors import (
    WIDE,
    absolute,
    cell,
    if_known,
    maximum,
    minimum,
    root,
    store,
    total,
    wide_load,
    wide_zeros,
)

STRIP = 4 * WIDE
DEPTH = 64  # columns of a strip that stay in the first cache while every row is compared with them
PRODUCT_COLUMNS = 48  # from here, matrix products are quicker than differences


def euclidean(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[1] >= PRODUCT_COLUMNS:
        return by_products(a, b)
    return between(a, b, torch.full((a.shape[1],), SQUARE, device=a.device))


def between(a: Tensor, b: Tensor, rules: Tensor) -> Tensor:
    is_counted = rules[0] >= PRESENCE and (rules == rules[0]).all()
    if is_counted and a.shape[1] >= PRODUCT_COLUMNS and _is_binary(a) and (a is b or _is_binary(b)):
        return _by_shared_ones(a, b, rules)
    if len(a) < min(len(b), b.shape[1]):  # the result is less to transpose than b is
        return between(b, a, rules).T.contiguous()
    return _compare(array(a), np.zeros(len(a), np.int64), b, len(b), rules, a is b)


def at_offsets(x: Tensor, offsets: Tensor, rules: Tensor) -> Tensor:
    return _compare(array(x[:0]), array(offsets), x, len(x), rules, False)


def _is_binary(x: Tensor) -> bool:
    return all(((part == 0) | (part == 1)).all() for part in (array(x[:1]), array(x)))


def _by_shared_ones(a: Tensor, b: Tensor, rules: Tensor) -> Tensor:
    """For 0 and 1, |a - b| is a + b - 2ab, and max(a, b) is a + b - ab."""
    first = array(a)
    second = array(b)
    is_presence = bool(rules[0] == PRESENCE)
    counts = (array(a.sum(1)), array(b.sum(1)))
    result = np.empty((len(a), len(b)), first.dtype)

    def fill(rows: slice, columns: slice) -> None:
        shared = first[rows] @ second[columns].T
        both = counts[0][rows, None] + counts[1][columns]
        either = both - shared
        np.divide(either - shared, (either if is_presence else both).clip(1), out=result[rows, columns])

    fill_blocks(result, fill, a is b, a.shape[1])
    return torch.from_numpy(result)


def _compare(
    rows: np.ndarray, shifts: np.ndarray, b: Tensor, n: int, rules: Tensor, is_symmetric: bool
) -> Tensor:
    # An odd number of cache lines between columns keeps them out of each other's cache sets.
    columns = empty(b, b.shape[1], ((n + shifts.max(initial=0) + STRIP) // 16 + 1 | 1) * 16)
    columns[:, :n] = b.T
    columns[:, n:] = 0
    if not len(rows):  # partners wrap around
        columns[:, n : n + shifts.max(initial=0)] = columns[:, : shifts.max(initial=0)]
    result = np.empty((len(shifts), n), rows.dtype)
    is_plain = array(rules <= CATEGORY)
    is_complete = rules[0] <= ABSOLUTE or not (b.sum().isnan() or np.isnan(rows.sum()))
    order = np.argsort(~is_plain, kind="stable")
    given = (rows, shifts, array(columns), array(rules), order, int(is_plain.sum()) if is_complete else 0)

    def fill(down: slice, across: slice) -> None:
        _fill(down.start, down.stop, across.start, across.stop, *given, result)

    fill_blocks(result, fill, is_symmetric, 3 * b.shape[1])
    return torch.from_numpy(result)


@kernel
def _fill(
    top: int,
    bottom: int,
    left: int,
    right: int,
    rows: np.ndarray,
    shifts: np.ndarray,
    columns: np.ndarray,
    rules: np.ndarray,
    order: np.ndarray,
    plain: int,
    result: np.ndarray,
) -> None:
    """result[r, j] compares column j + shifts[r] with rows[r] or, if there are none, with column j.

    The first `plain` columns in `order` lack no value, so each adds just 1 to a denominator.
    """
    earlier = np.empty((bottom - top, 8, WIDE), result.dtype)
    spare = np.empty(STRIP, result.dtype)
    p = len(columns)
    n = result.shape[1]
    is_ratio = rules[0] > ABSOLUTE
    for j in range(left, right, STRIP):
        for first in range(0, p, DEPTH):
            some = order[first : first + DEPTH]
            for r in range(top, bottom):
                if first + len(some) <= plain:
                    sums = _norms(rows, r, columns, some, j, shifts[r], rules)
                else:
                    sums = _ratios(rows, r, columns, some, j, shifts[r], rules)
                for part in range(4):
                    at = ((r - top) * 4 + part) * 2 * WIDE
                    upper = sums[part]
                    lower = sums[4 + part]
                    if first:
                        upper = upper + wide_load(earlier, at)
                        lower = lower + wide_load(earlier, at + WIDE)
                    if first + DEPTH < p:
                        store(earlier, at, upper), store(earlier, at + WIDE, lower)
                        continue
                    value = upper / lower if is_ratio else root(upper) if rules[0] == SQUARE else upper
                    store(spare, part * WIDE, value)
                    if j + STRIP <= right:
                        store(result, r * n + j + part * WIDE, value)
                if first + DEPTH >= p and (j + STRIP > right or (is_ratio and _has_nan(spare))):
                    found = result[r, j : min(j + STRIP, right)]
                    for place in range(len(found)):
                        is_empty = np.isnan(spare[place]) and _share_a_column(
                            rows, r, columns, j + place, shifts[r]
                        )
                        found[place] = 0 if is_empty else spare[place]


@inline
def _has_nan(strip: np.ndarray) -> bool:
    halves = wide_load(strip, 0) + wide_load(strip, WIDE)
    return np.isnan(total(halves + wide_load(strip, 2 * WIDE) + wide_load(strip, 3 * WIDE)))


@inline
def _share_a_column(rows: np.ndarray, r: int, columns: np.ndarray, j: int, shift: int) -> bool:
    """0 / 0 stays NaN only for rows that do not."""
    for column in range(len(columns)):
        if not np.isnan(columns[column, j + shift] + (rows[r, column] if len(rows) else columns[column, j])):
            return True
    return False


@inline
def _strip(columns: np.ndarray, column: int, j: int) -> Any:
    at = column * columns.shape[1] + j
    first = wide_load(columns, at)
    second = wide_load(columns, at + WIDE)
    return first, second, wide_load(columns, at + 2 * WIDE), wide_load(columns, at + 3 * WIDE)


@inline
def _left(rows: np.ndarray, r: int, columns: np.ndarray, column: int, j: int) -> Any:
    if len(rows) == 0:
        return _strip(columns, column, j)
    value = cell(rows, r * rows.shape[1] + column) - wide_zeros(rows)
    return value, value, value, value


@inline
def _norms(
    rows: np.ndarray, r: int, columns: np.ndarray, some: np.ndarray, j: int, shift: int, rules: np.ndarray
) -> Any:
    s0 = s1 = s2 = s3 = wide_zeros(columns)
    for place in range(len(some)):
        column = cell(some, place)
        a = _left(rows, r, columns, column, j)
        b = _strip(columns, column, j + shift)
        d0, d1, d2, d3 = a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]
        if cell(rules, column) == SQUARE:
            s0, s1, s2, s3 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2, s3 + d3 * d3
            continue
        d0, d1, d2, d3 = absolute(d0), absolute(d1), absolute(d2), absolute(d3)
        if cell(rules, column) == CATEGORY:
            d0, d1, d2, d3 = minimum(1, d0), minimum(1, d1), minimum(1, d2), minimum(1, d3)
        s0, s1, s2, s3 = s0 + d0, s1 + d1, s2 + d2, s3 + d3
    count = wide_zeros(columns) + len(some)
    return s0, s1, s2, s3, count, count, count, count


@inline
def _ratios(
    rows: np.ndarray, r: int, columns: np.ndarray, some: np.ndarray, j: int, shift: int, rules: np.ndarray
) -> Any:
    """A vector at a time, since eight sums would not fit in the registers of AVX2."""
    s0 = _ratio(rows, r, columns, some, j, shift, rules)
    s1 = _ratio(rows, r, columns, some, j + WIDE, shift, rules)
    s2 = _ratio(rows, r, columns, some, j + 2 * WIDE, shift, rules)
    s3 = _ratio(rows, r, columns, some, j + 3 * WIDE, shift, rules)
    return s0[0], s1[0], s2[0], s3[0], s0[1], s1[1], s2[1], s3[1]


@inline
def _ratio(
    rows: np.ndarray, r: int, columns: np.ndarray, some: np.ndarray, j: int, shift: int, rules: np.ndarray
) -> Any:
    """The numerator and the denominator."""
    upper = lower = wide_zeros(columns)
    for place in range(len(some)):
        column = cell(some, place)
        a = _left(rows, r, columns, column, j)[0]
        b = wide_load(columns, column * columns.shape[1] + j + shift)
        rule = cell(rules, column)
        gap = absolute(a - b)
        size = if_known(gap, 1)
        if rule == CATEGORY:
            gap = minimum(1, gap)
        elif rule >= PRESENCE:
            size = if_known(gap, maximum(a, b) if rule == PRESENCE else a + b)
        upper, lower = upper + if_known(gap, gap), lower + size
    return upper, lower
