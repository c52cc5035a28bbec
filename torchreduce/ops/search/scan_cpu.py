"""The kernels of the partitioned search: distances to the centres, and scans of the parts within reach."""

import math
from typing import Any

import numpy as np

from torchreduce.ops.pairs.euclidean_cpu import square_between
from torchreduce.runtime.compiling import inline, kernel
from torchreduce.runtime.vectors import (
    BROAD,
    WIDE,
    add_products,
    as_floats,
    broad_load,
    broad_zeros,
    cell,
    lane,
    lanes_at_most,
    lowest_bit,
    store,
    wide_load,
    wide_zeros,
)

GROUP = 6  # queries that are compared with a panel at once
CODE_LENGTH = 32_000  # of an offset in 16-bit integers, so that the product of two fits in 32 bits
LEAST_SQUARE = 1e-30
ASSIGNMENT_ERROR = 1e-4  # a row may be this much, in squares, nearer to another centre than to its own


@kernel
def squares_to_centres(asked: np.ndarray, rows: np.ndarray, panels: np.ndarray, squares: np.ndarray) -> None:
    """`panels` holds the centres as (panels, columns, WIDE). From differences, which do not cancel."""
    width, across = asked.shape[1], squares.shape[1]
    last = len(rows) - 1
    chunk = 8 * GROUP  # rows that share each panel while it is in cache
    for turn in range(-(-len(rows) // chunk) * len(panels)):
        start = turn // len(panels) * chunk
        panel = turn % len(panels)
        for first in range(start, min(start + chunk, len(rows)), GROUP):
            at = _six(rows, first, last, width)
            a = b = c = d = e = f = wide_zeros(panels)
            for axis in range(width):
                centres = wide_load(panels, (panel * width + axis) * WIDE)
                p, q = centres - cell(asked, at[0] + axis), centres - cell(asked, at[1] + axis)
                r, s = centres - cell(asked, at[2] + axis), centres - cell(asked, at[3] + axis)
                t, u = centres - cell(asked, at[4] + axis), centres - cell(asked, at[5] + axis)
                a, b, c = a + p * p, b + q * q, c + r * r
                d, e, f = d + s * s, e + t * t, f + u * u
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
    start: int, stop: int, x: np.ndarray, centres: np.ndarray, part_of_panel: np.ndarray, packed: Any
) -> None:
    """Each row as its offset from its centre. Padding has a norm of NaN, which passes no test."""
    members, panels, norms, steps = packed
    code = np.zeros(panels.shape[1], panels.dtype)
    for panel in range(start, stop):
        part = part_of_panel[panel]
        for slot in range(BROAD):
            row = members[panel, slot]
            size = square_between(x, max(row, 0), centres, part)
            norms[panel, slot] = size if row >= 0 else np.nan
            steps[panel, slot] = _encode(x[max(row, 0)], centres[part], size, code)
            for line in range(len(code)):
                panels[panel, line, slot] = code[line]


@inline
def holds_pairs(code: np.ndarray) -> bool:
    return isinstance(cell(code, 0), np.int32)


@inline
def _encode(row: np.ndarray, centre: np.ndarray, size: float, code: np.ndarray) -> Any:
    """Put `row - centre`, whose squared length is `size`, in `code`. Gives the code's unit."""
    if not holds_pairs(code):
        for axis in range(len(row)):
            code[axis] = row[axis] - centre[axis]
        return np.float32(1)
    scale = np.float32(CODE_LENGTH / math.sqrt(max(size, LEAST_SQUARE)))
    halves = code.view(np.int16)
    for axis in range(len(row)):
        halves[axis] = np.int32(np.float32(row[axis] - centre[axis]) * scale)
    return np.float32(1) / scale


@inline
def six_products(panels: np.ndarray, first: int, codes: np.ndarray, top: int, depth: int) -> Any:
    """Of the panel that starts at the cell `first`, with each of the six rows of `codes` from `top` on."""
    a = b = c = d = e = f = broad_zeros(panels)
    for line in range(depth):
        column, at = broad_load(panels, first + line * BROAD), top * depth + line
        a = add_products(a, column, cell(codes, at))
        b = add_products(b, column, cell(codes, at + depth))
        c = add_products(c, column, cell(codes, at + 2 * depth))
        d = add_products(d, column, cell(codes, at + 3 * depth))
        e = add_products(e, column, cell(codes, at + 4 * depth))
        f = add_products(f, column, cell(codes, at + 5 * depth))
    return a, b, c, d, e, f


@kernel
def scan_parts(
    asked: np.ndarray,
    rows: np.ndarray,
    skip_self: bool,
    to_centres: np.ndarray,
    cell_ids: np.ndarray,
    visits: np.ndarray,
    index: Any,
    probe_radius: float,
    squares: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Fill each query's heap from its home part, and then from the others in the order of `visits`.

    No row of a part is nearer than the plane halfway between its centre and the query's home centre. A part
    is passed over if that plane is farther than `probe_radius` times the distance of the farthest
    neighbour so far.
    """
    centres, apart = index[1], index[2]
    m = len(rows)
    width = asked.shape[1]
    active = np.empty(m + 1, np.int64)
    panels = index[4][1]
    codes, found = np.zeros((GROUP, panels.shape[1]), panels.dtype), np.empty((GROUP, BROAD), panels.dtype)
    facts = np.empty((GROUP, 2), np.float32)  # each query's squared offset, and its code's unit
    # The most that rounding can change a square, as a share of the two squared offsets.
    slack = np.float32(
        2e-7 * (8 + math.sqrt(width)) + holds_pairs(codes) * 2 * math.sqrt(width) / CODE_LENGTH
    )
    floors, radii = np.empty(m), np.empty(m)
    for turn in range(len(visits)):
        part = visits[turn]
        count = 0
        is_home_round = turn < len(visits) - len(centres)
        for query in range(m):
            active[count] = query
            if is_home_round:
                count += cell_ids[query] == part
            else:
                gap = to_centres[query, part] * (1 - ASSIGNMENT_ERROR) - floors[query]
                count += (cell_ids[query] != part) & (not gap > radii[query] * apart[part, cell_ids[query]])
        for first in range(0, count, GROUP):
            group = active[first : min(first + GROUP, count)]
            for member in range(len(group)):
                facts[member, 0] = size = to_centres[group[member], part]
                facts[member, 1] = _encode(asked[rows[group[member]]], centres[part], size, codes[member])
            _scan(asked, rows, skip_self, group, part, index, slack, codes, facts, found, squares, indices)
            for query in group:
                home = to_centres[query, cell_ids[query]]
                worst = squares[query, 0]
                floors[query] = home + 2 * ASSIGNMENT_ERROR * (home + worst)
                radii[query] = 2 * probe_radius * math.sqrt(worst)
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
    slack: float,
    codes: np.ndarray,
    facts: np.ndarray,
    found: np.ndarray,
    squares: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Products rule out nearly all rows. The rest are measured from differences."""
    x, _, _, starts, (members, panels, norms, steps) = index
    depth, k = codes.shape[1], squares.shape[1]
    for panel in range(starts[part], starts[part + 1]):
        a, b, c, d, e, f = six_products(panels, panel * depth * BROAD, codes, 0, depth)
        store(found, 0, a), store(found, BROAD, b), store(found, 2 * BROAD, c)
        store(found, 3 * BROAD, d), store(found, 4 * BROAD, e), store(found, 5 * BROAD, f)
        for member in range(len(group)):
            query = group[member]
            size = facts[member, 0] - np.float32(4 * LEAST_SQUARE)
            step = facts[member, 1]
            products = as_floats(broad_load(found, member * BROAD)) * broad_load(steps, panel * BROAD)
            at_least = (broad_load(norms, panel * BROAD) + size) * (1 - slack) - 2 * step * products
            near = lanes_at_most(at_least, cell(squares, query * k))
            while near:
                slot = lowest_bit(near)
                near = near & (near - np.uint64(1))
                row = cell(members, panel * BROAD + slot)
                worst = cell(squares, query * k)
                if worst == 0 and row > cell(indices, query * k):
                    break  # members come in order, and ties go to the earlier row
                if lane(at_least, slot) > worst or (skip_self and row == rows[query]):
                    continue
                measured = square_between(asked, rows[query], x, row)
                if _before(measured, row, worst, cell(indices, query * k)):
                    _replace_top(squares, indices, query, k, measured, row)


@inline
def _before(square: float, index: int, other_square: float, other_index: int) -> bool:
    """Ties go to the earlier row, so that the result does not depend on the order of visits."""
    return (square < other_square) | ((square == other_square) & (index < other_index))


@inline
def _replace_top(
    squares: np.ndarray, indices: np.ndarray, query: int, size: int, square: float, index: int
) -> None:
    """Drop the farthest entry of a query's max-heap, and add a new one."""
    heap = query * squares.shape[1]
    parent = 0
    while 2 * parent + 1 < size:
        left = heap + 2 * parent + 1
        right = heap + min(2 * parent + 2, size - 1)
        child = left + _before(
            cell(squares, left), cell(indices, left), cell(squares, right), cell(indices, right)
        )
        if not _before(square, index, cell(squares, child), cell(indices, child)):
            break
        squares[query, parent], indices[query, parent] = cell(squares, child), cell(indices, child)
        parent = child - heap
    squares[query, parent], indices[query, parent] = square, index
