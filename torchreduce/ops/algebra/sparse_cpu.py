"""Sparse products that keep a panel of 64 columns of the result in registers, for a whole row."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra.filling_cpu import counted_then_filled
from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.tiles import empty
from torchreduce.runtime.vectors import LANES, WIDE, cell, load, store, total, wide_load, wide_zeros, zeros

SHARES = 16  # of the rows, each with sums of its own, so that the result does not depend on the threads
MOST_FLOAT32_TERMS = 2**14
NARROW = 4  # columns, for which a whole panel would be mostly padding


def sums_between(values: Tensor, starts: Tensor) -> Tensor:
    sums = np.empty(len(starts) - 1)
    in_parallel(_sum, len(sums), len(values), array(values), array(starts), sums)
    return torch.from_numpy(sums)


@kernel
def _sum(start: int, stop: int, values: np.ndarray, starts: np.ndarray, sums: np.ndarray) -> None:
    for row in range(start, stop):
        row_sum = 0.0
        for value in values[starts[row] : starts[row + 1]]:
            row_sum += 0.0 if np.isnan(value) else value
        sums[row] = row_sum


def scale_between(values: Tensor, starts: Tensor, factors: Tensor) -> Tensor:
    scaled = torch.empty_like(values)
    in_parallel(
        _scale, len(factors), len(values), array(values), array(starts), array(factors), array(scaled)
    )
    return scaled


@kernel
def _scale(
    start: int, stop: int, values: np.ndarray, starts: np.ndarray, factors: np.ndarray, scaled: np.ndarray
) -> None:
    for row in range(start, stop):
        given, result = values[starts[row] : starts[row + 1]], scaled[starts[row] : starts[row + 1]]
        for entry in range(len(given)):
            result[entry] = given[entry] * factors[row]


def stored_moments(values: Tensor, columns: Tensor, origin: Tensor) -> Tensor:
    sums = origin.new_zeros(min(SHARES, 1 + len(values) // (32 * len(origin))), len(origin), 4)
    in_parallel(
        _moments, len(sums), 2 * len(values), array(values), array(columns), array(origin), array(sums)
    )
    return sums.sum(0).T


@kernel
def _moments(
    start: int, stop: int, values: np.ndarray, columns: np.ndarray, origin: np.ndarray, sums: np.ndarray
) -> None:
    for share in range(start, stop):
        own = sums[share]
        for entry in range(share * len(values) // len(sums), (share + 1) * len(values) // len(sums)):
            column = np.uint64(cell(columns, entry))
            offset = cell(values, entry) - origin[column]
            if np.isnan(offset):
                own[column, 3] += 1
            else:
                own[column, 0] += 1
                own[column, 1] += offset
                own[column, 2] += offset * offset


def select_columns(values: Tensor, x: Tensor, places: Tensor) -> SparseRows:
    given = *_parts(x)[:2], array(values), array(places)
    return counted_then_filled(
        _select, x.shape[0], len(values), *given, types=(given[3].dtype, given[2].dtype)
    )


@kernel
def _select(
    start: int,
    stop: int,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    places: np.ndarray,
    new_starts: np.ndarray,
    new_columns: np.ndarray,
    new_values: np.ndarray,
) -> None:
    for row in range(start, stop):
        slot = new_starts[row] if len(new_values) else 0
        for entry in range(starts[row], starts[row + 1]):
            place = cell(places, cell(columns, entry))
            if len(new_values) and slot < new_starts[row + 1]:  # a branch on the place would be mispredicted
                new_columns[slot] = place
                new_values[slot] = cell(values, entry)
            slot += place >= 0
        if not len(new_values):
            new_starts[row + 1] = slot


def sparse_product(dense: Tensor, x: Tensor) -> Tensor:
    if dense.shape[1] <= NARROW:
        return _narrow_product(dense, x)
    panels = _panels(dense)
    n = x.shape[0]
    result = panels.new_empty(len(panels), n, panels.shape[2])
    cost = len(x.values()) * panels[:, 0].numel() / 16
    in_parallel(_product, n, cost, *_parts(x), array(panels), array(result))
    return _side_by_side(result, dense.shape[1])


def _narrow_product(dense: Tensor, x: Tensor) -> Tensor:
    padded = (
        dense if dense.shape[1] == NARROW else torch.nn.functional.pad(dense, (0, NARROW - dense.shape[1]))
    )
    result = dense.new_empty(x.shape[0], NARROW)
    in_parallel(_four_columns, len(result), 2 * len(x.values()), *_parts(x), array(padded), array(result))
    return result[:, : dense.shape[1]]


@kernel
def _four_columns(
    start: int,
    stop: int,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    dense: np.ndarray,
    result: np.ndarray,
) -> None:
    for row in range(start, stop):
        a = b = c = d = 0.0
        for entry in range(starts[row], starts[row + 1]):
            at = np.int64(cell(columns, entry)) * NARROW
            value = np.float64(cell(values, entry))
            a, b = a + value * cell(dense, at), b + value * cell(dense, at + 1)
            c, d = c + value * cell(dense, at + 2), d + value * cell(dense, at + 3)
        result[row, 0], result[row, 1], result[row, 2], result[row, 3] = a, b, c, d


def centred_gram_product(dense: Tensor, x: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    panels = _panels(dense)
    shifts = array(_panels(shift[None]))
    n = x.shape[0]
    shares = max(min(SHARES, 1 + len(x.values()) // (64 * len(dense))), -(-n // MOST_FLOAT32_TERMS))
    summed = panels.new_zeros(len(panels), len(dense) + 1, panels.shape[2], dtype=torch.float64)
    parts = panels.new_empty(min(shares, torch.get_num_threads()), *summed.shape)
    for first in range(0, shares, len(parts)):
        edges = n * np.arange(first, min(first + len(parts), shares) + 1) // shares
        cost = len(x.values()) * panels[:, 0].numel() / 8 * len(parts) / shares
        in_parallel(
            _gram_product, len(edges) - 1, cost, edges, *_parts(x), array(panels), shifts, array(parts)
        )
        for part in parts[: len(edges) - 1]:
            summed += part
    both = _side_by_side(summed, dense.shape[1])
    return both[:-1], both[-1]


def sampled_product(left: Tensor, right: Tensor, x: Tensor) -> Tensor:
    factors = (
        array(torch.nn.functional.pad(factor, (0, -left.shape[1] % LANES))) for factor in (left, right)
    )
    result = empty(left, len(x.values()))
    in_parallel(
        _sample, len(left), len(result) * (1 + left.shape[1] / 16), *_parts(x)[:2], *factors, array(result)
    )
    return result


@kernel
def _sample(
    start: int,
    stop: int,
    starts: np.ndarray,
    columns: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    result: np.ndarray,
) -> None:
    width = left.shape[1]
    for row in range(start, stop):
        for entry in range(starts[row], starts[row + 1]):
            sums = zeros(left)
            other = np.int64(cell(columns, entry)) * width
            for at in range(0, width, LANES):
                sums += load(left, row * width + at) * load(right, other + at)
            result[np.uint64(entry)] = total(sums)


def _parts(x: Tensor) -> list[np.ndarray]:
    return [array(part) for part in (x.crow_indices(), x.col_indices(), x.values())]


def _panels(dense: Tensor) -> Tensor:
    """(panels, rows, width), where the width is one to four vectors."""
    vectors = -(-dense.shape[1] // WIDE)
    count = -(-vectors // 4)
    width = WIDE * -(-vectors // count)
    panels = dense.new_zeros(count, len(dense), width)
    for panel, columns in zip(panels, dense.split(width, dim=1), strict=False):
        panel[:, : columns.shape[1]] = columns
    return panels


def _side_by_side(panels: Tensor, width: int) -> Tensor:
    return panels.transpose(0, 1).flatten(1)[:, :width]


@inline
def _row_times(first: int, last: int, columns: np.ndarray, values: np.ndarray, panel: np.ndarray) -> Any:
    width = panel.shape[1]
    a = b = c = d = wide_zeros(panel)
    for entry in range(first, last):
        at = np.int64(cell(columns, entry)) * width
        value = cell(values, entry)
        a += value * wide_load(panel, at)
        if width > WIDE:
            b += value * wide_load(panel, at + WIDE)
        if width > 2 * WIDE:
            c += value * wide_load(panel, at + 2 * WIDE)
        if width > 3 * WIDE:
            d += value * wide_load(panel, at + 3 * WIDE)
    return a, b, c, d


@inline
def _add_to_row(target: np.ndarray, row: int, factor: Any, sums: Any) -> None:
    width = target.shape[1]
    for part in range(4):
        if part * WIDE < width:
            at = row * width + part * WIDE
            store(target, at, wide_load(target, at) + factor * sums[part])


@kernel
def _product(
    start: int,
    stop: int,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    panels: np.ndarray,
    result: np.ndarray,
) -> None:
    for index in range(len(panels)):
        panel, target = panels[index], result[index]
        target[start:stop] = 0
        for row in range(start, stop):
            _add_to_row(target, row, 1, _row_times(starts[row], starts[row + 1], columns, values, panel))


@kernel
def _gram_product(
    start: int,
    stop: int,
    edges: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    panels: np.ndarray,
    shifts: np.ndarray,
    parts: np.ndarray,
) -> None:
    last = panels.shape[2] - WIDE
    for share in range(start, stop):
        for index in range(len(panels)):
            panel = panels[index]
            target = parts[share, index]
            shift = shifts[index]
            target[:] = 0
            for row in range(edges[share], edges[share + 1]):
                a, b, c, d = _row_times(starts[row], starts[row + 1], columns, values, panel)
                scores = (
                    a - wide_load(shift, 0),
                    b - wide_load(shift, min(WIDE, last)),
                    c - wide_load(shift, min(2 * WIDE, last)),
                    d - wide_load(shift, last),
                )
                for entry in range(starts[row], starts[row + 1]):
                    _add_to_row(target, np.int64(cell(columns, entry)), cell(values, entry), scores)
                _add_to_row(target, len(panel), 1, scores)
