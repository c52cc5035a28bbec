"""The scatter matrix of dense data that is mostly zeros, such as counts and images.

In Σ (xⱼ - meanⱼ)(xₖ - meanₖ), the first factor can be left uncentred and put right afterwards. Its zeros
are then skipped. That loses no digits, since a column with many zeros has a mean near its deviation.
"""

import numpy as np
import torch
from torch import Tensor

from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import WIDE, cell, store, wide_load, wide_zeros

STRIP = 4 * WIDE
DEPTH = 96  # rows centred at once, so that a strip of them stays in the first cache
CHUNK = 40 * DEPTH  # rows summed in float32 before they join the float64 total


def sparse_scatter(x: Tensor, columns: Tensor, mean: Tensor, factor: Tensor, has_zeros: Tensor) -> Tensor:
    p, threads, head = len(columns), torch.get_num_threads(), mean.float()
    origin = head.where(~has_zeros, 0)
    recipe = array(columns), array(torch.stack([head, (mean - head).float(), factor, origin]))
    sums = mean.new_zeros(-(-p // STRIP), p + 1, STRIP)  # the last row sums the centred columns
    parts = x.new_empty(threads, *sums.shape)
    for rows in x.split(threads * CHUNK):
        chunks = -(-len(rows) // CHUNK)
        in_parallel(_scatter, chunks, len(rows) * p * p / 200, array(rows), *recipe, array(parts))
        for part in parts[:chunks]:
            sums += part
    products = sums.transpose(0, 1).flatten(1)[:, :p]
    lower = products[:p] - ((mean - origin) * factor).outer(products[p])
    return lower.tril() + lower.tril(-1).T


@kernel
def _scatter(
    start: int, stop: int, x: np.ndarray, columns: np.ndarray, recipe: np.ndarray, parts: np.ndarray
) -> None:
    p, strips = len(columns), parts.shape[1]
    room, row = np.zeros(strips * DEPTH * STRIP + WIDE, np.float32), np.empty(p, np.float32)
    skip = (WIDE - np.int64(room.ctypes.data) // 4 % WIDE) % WIDE  # so that no load straddles two cache lines
    centred = room[skip : skip + strips * DEPTH * STRIP].reshape((strips, DEPTH, STRIP))
    places, values = np.empty((p + 1, DEPTH + 1), np.int32), np.ones((p + 1, DEPTH + 1), np.float32)
    counts, found = np.empty(p + 1, np.uint32), np.empty(p + 1, np.uint32)
    head, tail, factor, origin = recipe[0], recipe[1], recipe[2], recipe[3]
    for chunk in range(start, stop):
        parts[chunk] = 0
        for top in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(x)), DEPTH):
            counts[:] = 0
            for i in range(min(DEPTH, len(x) - top)):
                count = 0
                for j in range(p):  # without a branch, which zeros would mispredict
                    row[j] = value = cell(x, (top + i) * x.shape[1] + cell(columns, j))
                    found[np.uint64(count)] = j
                    count += value != origin[j]
                for j in found[:count]:
                    places[j, counts[j]], values[j, counts[j]] = i * STRIP, (row[j] - origin[j]) * factor[j]
                    counts[j] += 1
                places[p, i], counts[p] = i * STRIP, i + 1
                for strip in range(strips):
                    for lane in range(min(STRIP, p - strip * STRIP)):
                        c = np.uint64(strip * STRIP + lane)
                        centred[strip, i, lane] = (row[c] - head[c] - tail[c]) * factor[c]
            for strip in range(strips):
                for j in range(strip * STRIP, p + 1):
                    if counts[j]:
                        at = ((chunk * strips + strip) * (p + 1) + j) * STRIP
                        _add_rows(
                            centred,
                            strip * DEPTH * STRIP,
                            places,
                            values,
                            j * (DEPTH + 1),
                            counts[j],
                            parts,
                            at,
                        )


@inline
def _add_rows(
    centred: np.ndarray,
    strip: int,
    places: np.ndarray,
    values: np.ndarray,
    first: int,
    count: int,
    parts: np.ndarray,
    at: int,
) -> None:
    a = b = c = d = wide_zeros(centred)
    for entry in range(first, first + count):
        row, value = strip + cell(places, entry), cell(values, entry)
        a, b = a + value * wide_load(centred, row), b + value * wide_load(centred, row + WIDE)
        c, d = c + value * wide_load(centred, row + 2 * WIDE), d + value * wide_load(centred, row + 3 * WIDE)
    for part, sums in enumerate((a, b, c, d)):
        store(parts, at + part * WIDE, wide_load(parts, at + part * WIDE) + sums)
