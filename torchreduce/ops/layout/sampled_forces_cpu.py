"""An epoch of UMAP or PaCMAP, sixteen pairs at a time."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.ops.layout.sampled_forces import (
    BITS_OF_ONE,
    CLIP,
    EPSILON,
    LOCAL_RANGE,
    LOCALMAP_FORCE,
    MIXERS,
    PACMAP_FORCE,
    POWER_BITS,
    RUN,
    UMAP_FORCE,
    Epoch,
)
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.tiles import empty
from torchreduce.runtime.vectors import (
    WIDE,
    absolute,
    as_floats,
    as_integers,
    bits_of,
    cell,
    from_bits,
    if_positive,
    maximum,
    minimum,
    prefetch,
    root,
    store,
    total,
    wide_gather_pairs,
    wide_load,
    wide_zeros,
)

CACHED_CELLS, AHEAD = 2**19, 96  # the points of a larger map are fetched this many edges before their use
_LANE_NUMBERS = np.arange(WIDE, dtype=np.float32)


def sampled_step(
    y: Tensor,
    shuffled: Tensor,
    first: int,
    edges: SparseRows,
    repulsion: Tensor,
    extra: Tensor | None,
    moments: Tensor,
    epoch: Epoch,
) -> tuple[Tensor, Tensor]:
    moved = empty(y, len(repulsion), y.shape[1])
    updated = empty(moments, *moments.shape)
    given = (
        array(y),
        array(shuffled),
        first,
        *map(array, edges),
        array(repulsion),
        array(y[:0] if extra is None else extra),
    )
    whole = (epoch.force_kind, epoch.runs, epoch.salt)
    real = tuple(map(np.float32, (epoch.a, epoch.b, *epoch[5:])))
    cost = (len(edges.values) + RUN * epoch.runs * len(repulsion)) * y.shape[1] / 2
    in_parallel(
        _step,
        len(repulsion),
        cost,
        (*given, array(moments), array(moved), array(updated), _LANE_NUMBERS),
        whole,
        real,
    )
    return moved, updated


@kernel
def _step(start: int, stop: int, arrays: Any, whole: Any, real: Any) -> None:
    # Constants let the compiler keep a plane's sums in registers, and drop the other kinds of force.
    if arrays[0].shape[1] == 2 and whole[0] == UMAP_FORCE:
        _move(start, stop, arrays, whole, real, UMAP_FORCE, 2)
    elif arrays[0].shape[1] == 2 and whole[0] == PACMAP_FORCE:
        _move(start, stop, arrays, whole, real, PACMAP_FORCE, 2)
    else:
        _move(start, stop, arrays, whole, real, whole[0], arrays[0].shape[1])


@inline
def _move(start: int, stop: int, arrays: Any, whole: Any, real: Any, force_kind: int, width: int) -> None:
    y, shuffled, first, starts, columns, values, repulsion, extra, moments, moved, updated, lane_numbers = (
        arrays
    )
    (_, runs, salt), (a, b, rate, momentum, memory) = whole, real
    stride = shuffled.shape[1]
    one = np.float32(1)
    # Only the axes after the second use these. The first two stay in registers.
    gaps = np.empty((width, WIDE), np.float32)
    sums = np.empty((2, width, WIDE), np.float32)
    last_columns, last_values = np.zeros(WIDE, np.int32), np.zeros(WIDE, np.float32)
    for row in range(start, stop):
        at = (first + row) * width
        x0 = cell(y, at)
        x1 = cell(y, at + 1)
        end = cell(starts, row + 1)
        pull0 = pull1 = push0 = push1 = counted = wide_zeros(y)
        for axis in range(2, width):
            store(sums, axis * WIDE, wide_zeros(y)), store(sums, (width + axis) * WIDE, wide_zeros(y))
        for entry in range(cell(starts, row), end, WIDE):
            if y.size > CACHED_CELLS and entry + AHEAD + WIDE <= len(columns):
                for slot in range(WIDE):
                    prefetch(y, cell(columns, entry + AHEAD + slot) * width)
            # Lanes past the row's end read the next rows' entries, and get no weight.
            if entry + WIDE <= len(columns):
                weights = wide_load(values, entry)
                u, v = wide_gather_pairs(y, 0, width, columns, entry)
                s = _further_gaps(y, at, width, columns, entry, gaps)
            else:
                for slot in range(end - entry):
                    last_columns[slot], last_values[slot] = columns[entry + slot], values[entry + slot]
                weights = wide_load(last_values, 0)
                u, v = wide_gather_pairs(y, 0, width, last_columns, 0)
                s = _further_gaps(y, at, width, last_columns, 0, gaps)
            weights = if_positive(np.float32(end - entry) - wide_load(lane_numbers, 0), weights)
            u, v = x0 - u, x1 - v
            factors = _pull(u * u + v * v + s, weights, force_kind, a, b)
            weights = absolute(weights)
            pull0 = pull0 + weights * _term(u, factors, force_kind)
            pull1 = pull1 + weights * _term(v, factors, force_kind)
            for axis in range(2, width):
                term = weights * _term(wide_load(gaps, axis * WIDE), factors, force_kind)
                store(sums, axis * WIDE, wide_load(sums, axis * WIDE) + term)
        for run in range(runs):
            place = _hashed((first + row) * runs + run, salt) * (stride - RUN) >> 32
            u = x0 - wide_load(shuffled, place)
            v = x1 - wide_load(shuffled, stride + place)
            s = u * u + v * v
            for axis in range(2, width):
                gap = cell(y, at + axis) - wide_load(shuffled, axis * stride + place)
                s += gap * gap
            if force_kind == UMAP_FORCE:
                factors = 2 * b / ((0.001 + s) * (1 + a * _power(s + 1e-12, b)))
            else:
                factors = 2 / ((2 + s) * (2 + s))
                if force_kind == LOCALMAP_FORCE:
                    factors = if_positive(LOCAL_RANGE**2 - s, factors)
                    counted = counted + if_positive(LOCAL_RANGE**2 - s, 1)
            push0, push1 = push0 + _term(u, factors, force_kind), push1 + _term(v, factors, force_kind)
            for axis in range(2, width):
                term = _term(
                    cell(y, at + axis) - wide_load(shuffled, axis * stride + place), factors, force_kind
                )
                store(sums, (width + axis) * WIDE, wide_load(sums, (width + axis) * WIDE) + term)
        share = cell(repulsion, row) / (
            max(total(counted), one) if force_kind == LOCALMAP_FORCE else np.float32(RUN * runs)
        )
        updated[row, 0, 0], updated[row, 0, 1] = total(pull0 - share * push0), total(pull1 - share * push1)
        for axis in range(2, width):
            updated[row, 0, axis] = total(
                wide_load(sums, axis * WIDE) - share * wide_load(sums, (width + axis) * WIDE)
            )
    for row in range(start, stop):  # in a loop of its own, the square roots can overlap
        for axis in range(width):
            gradient = cell(updated, 2 * row * width + axis) + (
                cell(extra, row * width + axis) if len(extra) else np.float32(0)
            )
            mean = momentum * cell(moments, 2 * row * width + axis) + (one - momentum) * gradient
            size = memory * cell(moments, (2 * row + 1) * width + axis) + (one - memory) * gradient * gradient
            own, place = np.uint64(row), np.uint64(axis)
            updated[own, 0, place], updated[own, 1, place] = mean, size
            moved[own, place] = cell(y, (first + row) * width + axis) - rate * mean / (
                math.sqrt(size) + np.float32(EPSILON)
            )


@inline
def _further_gaps(
    y: np.ndarray, at: int, width: int, columns: np.ndarray, entry: int, gaps: np.ndarray
) -> Any:
    """Store the gaps on the axes past the second, and give the sum of their squares."""
    s = wide_zeros(y)
    for axis in range(2, width, 2):
        u, v = wide_gather_pairs(y, axis, width, columns, entry)
        u = cell(y, at + axis) - u
        v = cell(y, at + axis + 1) - v
        store(gaps, axis * WIDE, u), store(gaps, (axis + 1) * WIDE, v)
        s += u * u + v * v
    return s


@inline
def _pull(s: Any, weights: Any, force_kind: int, a: float, b: float) -> Any:
    if force_kind == UMAP_FORCE:
        power = a * _power(s + 1e-12, b)
        return 2 * b * power / ((s + 1e-12) * (1 + power))
    spread = 11 + s + if_positive(0 - weights, 9990)
    near = if_positive(weights, 20 * a)
    near = near * (LOCAL_RANGE / 2) / root(1 + s) if force_kind == LOCALMAP_FORCE else near
    return (near + if_positive(0 - weights, 2e4 * b)) / (spread * spread)


@inline
def _term(gaps: Any, factors: Any, force_kind: int) -> Any:
    return minimum(maximum(gaps * factors, -CLIP), CLIP) if force_kind == UMAP_FORCE else gaps * factors


@inline
def _power(s: Any, b: float) -> Any:
    bits = as_floats(bits_of(s)) * b + (np.float32(1) - b) * np.float32(BITS_OF_ONE)
    return from_bits(as_integers(minimum(maximum(bits, POWER_BITS[0]), POWER_BITS[1])))


@inline
def _hashed(counter: int, salt: int) -> int:
    bits = (counter * MIXERS[0] + salt) & (2**32 - 1)
    bits = ((bits ^ (bits >> 16)) * MIXERS[1]) & (2**32 - 1)
    return ((bits ^ (bits >> 16)) * MIXERS[2]) & (2**32 - 1)


def transposed_rows(y: Tensor, rows: Tensor) -> Tensor:
    result = y.new_empty(y.shape[1], len(rows))
    in_parallel(_transpose, len(rows), result.numel(), array(y), array(rows), array(result))
    return result


@kernel
def _transpose(start: int, stop: int, y: np.ndarray, rows: np.ndarray, result: np.ndarray) -> None:
    for axis in range(0, y.shape[1], 2):
        first, second = result[axis, start:stop], result[axis + 1, start:stop]
        for place in range(stop - start):
            at = cell(rows, start + place) * y.shape[1] + axis
            first[place] = cell(y, at)
            second[place] = cell(y, at + 1)
