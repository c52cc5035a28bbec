"""The kernels of the partitioned search: distances to the centres, and scans of the parts within reach."""

import math
from typing import Any

import numpy as np

from torchreduce.runtime.compiling import inline, kernel
from torchreduce.runtime.vectors import (
    BROAD,
    WIDE,
    broad_load,
    broad_zeros,
    cell,
    lanes_at_most,
    lowest_bit,
    store,
    total,
    wide_load,
    wide_zeros,
)

GROUP = 6  # queries that are compared with a panel at once
ASSIGNMENT_ERROR = 1e-4  # a row may be this much, in squares, nearer to another centre than to its own


@kernel
def squares_to_centres(
    start: int, stop: int, asked: np.ndarray, rows: np.ndarray, panels: np.ndarray, squares: np.ndarray
) -> None:
    """`panels` holds the centres as (panels, columns, WIDE). From differences, which do not cancel."""
    width, across = asked.shape[1], squares.shape[1]
    for first in range(start, stop, GROUP):
        last = stop - 1
        at = _six(rows, first, last, width)
        for panel in range(len(panels)):
            a = b = c = d = e = f = wide_zeros(panels)
            for axis in range(width):
                centres = wide_load(panels, (panel * width + axis) * WIDE)
                p, q = centres - cell(asked, at[0] + axis), centres - cell(asked, at[1] + axis)
                r, s = centres - cell(asked, at[2] + axis), centres - cell(asked, at[3] + axis)
                t, u = centres - cell(asked, at[4] + axis), centres - cell(asked, at[5] + axis)
                a, b, c, d, e, f = a + p * p, b + q * q, c + r * r, d + s * s, e + t * t, f + u * u
            for member, sums in enumerate((a, b, c, d, e, f)):
                store(squares, min(first + member, last) * across + panel * WIDE, sums)


@inline
def _six(rows: np.ndarray, first: int, last: int, width: int) -> Any:
    return (
        rows[first] * width,
        rows[min(first + 1, last)] * width,
        rows[min(first + 2, last)] * width,
        rows[min(first + 3, last)] * width,
        rows[min(first + 4, last)] * width,
        rows[min(first + 5, last)] * width,
    )


@kernel
def pack_parts(
    start: int,
    stop: int,
    x: np.ndarray,
    centres: np.ndarray,
    part_of_panel: np.ndarray,
    members: np.ndarray,
    panels: np.ndarray,
    norms: np.ndarray,
) -> None:
    """Each row as its float32 offset from its centre. Padding has a norm of NaN, which passes no test."""
    for panel in range(start, stop):
        centre = centres[part_of_panel[panel]]
        for slot in range(BROAD):
            row, total = members[panel, slot], 0.0
            for axis in range(x.shape[1]):
                panels[panel, axis, slot] = offset = x[row, axis] - centre[axis] if row >= 0 else 0
                total += offset * offset
            norms[panel, slot] = total if row >= 0 else np.nan


@kernel
def scan_parts(
    asked: np.ndarray,
    rows: np.ndarray,
    skip_self: bool,
    to_centres: np.ndarray,
    homes: np.ndarray,
    visits: np.ndarray,
    index: Any,
    reach: float,
    squares: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Fill each query's heap from its home part, and then from the others in the order of `visits`.

    No row of a part is nearer than the plane halfway between its centre and the query's home centre. A part
    is passed over if that plane is farther than `reach` times the distance of the farthest neighbour so far.
    """
    centres, apart = index[1], index[2]
    m, width = len(rows), asked.shape[1]
    active, offsets = np.empty(m + 1, np.int64), np.zeros((GROUP, width), np.float32)
    found, sizes = np.empty((GROUP, BROAD), np.float32), np.empty(GROUP, np.float32)
    floors, radii = np.empty(m), np.empty(m)
    for turn in range(len(visits)):
        part, count, is_home_round = visits[turn], 0, turn < len(visits) - len(centres)
        for query in range(m):
            active[count] = query
            if is_home_round:
                count += homes[query] == part
            else:
                gap = to_centres[query, part] * (1 - ASSIGNMENT_ERROR) - floors[query]
                count += (homes[query] != part) & (not gap > radii[query] * apart[part, homes[query]])
        for first in range(0, count, GROUP):
            group = active[first : min(first + GROUP, count)]
            _scan(
                asked, rows, skip_self, group, part, index, reach < 1, offsets, sizes, found, squares, indices
            )
            for query in group:
                home, worst = to_centres[query, homes[query]], squares[query, 0]
                floors[query], radii[query] = (
                    home + 2 * ASSIGNMENT_ERROR * (home + worst),
                    2 * reach * math.sqrt(worst),
                )
    for query in range(m):  # heap sort
        for size in range(squares.shape[1] - 1, 0, -1):
            square, row = squares[query, size], indices[query, size]
            squares[query, size], indices[query, size] = squares[query, 0], indices[query, 0]
            _replace_top(squares, indices, query, size, square, row)


@inline
def _scan(
    asked: np.ndarray,
    rows: np.ndarray,
    skip_self: bool,
    group: np.ndarray,
    part: int,
    index: Any,
    trusts_products: bool,
    offsets: np.ndarray,
    sizes: np.ndarray,
    found: np.ndarray,
    squares: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Products rule out nearly all rows. The rest are measured from differences, unless products suffice."""
    x, centres, _, starts, members, panels, norms = index
    width, k = asked.shape[1], squares.shape[1]
    slack = np.float32(2e-7 * (8 + math.sqrt(width)))
    for member in range(len(group)):
        given, centre, offset = asked[rows[group[member]]], centres[part], offsets[member]
        for axis in range(width):
            offset[axis] = given[axis] - centre[axis]
        sizes[member] = _square_between(asked, rows[group[member]], centres, part)
    for panel in range(starts[part], starts[part + 1]):
        a = b = c = d = e = f = broad_zeros(panels)
        for axis in range(width):
            column = broad_load(panels, (panel * width + axis) * BROAD)
            a, b = a + cell(offsets, axis) * column, b + cell(offsets, width + axis) * column
            c, d = c + cell(offsets, 2 * width + axis) * column, d + cell(offsets, 3 * width + axis) * column
            e, f = e + cell(offsets, 4 * width + axis) * column, f + cell(offsets, 5 * width + axis) * column
        store(found, 0, a), store(found, BROAD, b), store(found, 2 * BROAD, c)
        store(found, 3 * BROAD, d), store(found, 4 * BROAD, e), store(found, 5 * BROAD, f)
        for member in range(len(group)):
            query, size = group[member], cell(sizes, member)
            at_least = (broad_load(norms, panel * BROAD) + size) * (1 - slack) - 2 * broad_load(
                found, member * BROAD
            )
            near = lanes_at_most(at_least, cell(squares, query * k))
            while near:
                slot, near = lowest_bit(near), near & (near - np.uint64(1))
                row, worst = cell(members, panel * BROAD + slot), cell(squares, query * k)
                if worst == 0 and row > cell(indices, query * k):
                    break  # members come in order, and ties go to the earlier row
                both = size + cell(norms, panel * BROAD + slot)
                square = both - np.float32(2) * cell(found, member * BROAD + slot)
                if square - 2 * slack * both > worst or (skip_self and row == rows[query]):
                    continue
                measured = (
                    square
                    if trusts_products and square > 0.05 * both
                    else _square_between(asked, rows[query], x, row)
                )
                if _before(measured, row, worst, cell(indices, query * k)):
                    _replace_top(squares, indices, query, k, measured, row)


@inline
def _square_between(first: np.ndarray, i: int, second: np.ndarray, j: int) -> Any:
    width, sums = first.shape[1], wide_zeros(first)
    for axis in range(0, width - WIDE + 1, WIDE):
        gaps = wide_load(first, i * width + axis) - wide_load(second, j * width + axis)
        sums += gaps * gaps
    square = total(sums)
    for axis in range(width - width % WIDE, width):
        gap = cell(first, i * width + axis) - cell(second, j * width + axis)
        square += gap * gap
    return square


@inline
def _before(square: float, index: int, other_square: float, other_index: int) -> bool:
    """Ties go to the earlier row, so that the result does not depend on the order of visits."""
    return (square < other_square) | ((square == other_square) & (index < other_index))


@inline
def _replace_top(
    squares: np.ndarray, indices: np.ndarray, query: int, size: int, square: float, index: int
) -> None:
    """Drop the farthest entry of a query's max-heap, and add a new one."""
    heap, parent = query * squares.shape[1], 0
    while 2 * parent + 1 < size:
        left, right = heap + 2 * parent + 1, heap + min(2 * parent + 2, size - 1)
        child = left + _before(
            cell(squares, left), cell(indices, left), cell(squares, right), cell(indices, right)
        )
        if not _before(square, index, cell(squares, child), cell(indices, child)):
            break
        squares[query, parent], indices[query, parent] = cell(squares, child), cell(indices, child)
        parent = child - heap
    squares[query, parent], indices[query, parent] = square, index
