"""Column sums and the scatter matrix, each in one pass over the data."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra import centring
from torchreduce.ops.algebra.matrices import is_sparse
from torchreduce.ops.algebra.sparse_scatter_cpu import sparse_scatter
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import LANES, cell, load, store, zeros

SHARES = 16
PANEL = 3 * LANES  # columns multiplied at once by four others, which fills AVX2's registers
DEPTH = 130  # rows centred at once: two panels stay in the first cache, and do not share its sets
CHUNK = 32 * DEPTH  # rows summed in float32 before they join the float64 total


def column_summary(x: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
    sums, squares = origin.new_zeros(2, SHARES, len(origin))
    in_parallel(_summarise, SHARES, x.numel(), array(x), array(origin), array(sums), array(squares))
    return sums.sum(0), squares.sum(0)


@kernel
def _summarise(
    start: int, stop: int, x: np.ndarray, origin: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> None:
    for share in range(start, stop):
        own_sums, own_squares = sums[share], squares[share]
        for row in x[share * len(x) // SHARES : (share + 1) * len(x) // SHARES]:
            for j in range(len(row)):
                offset = row[j] - origin[j]
                own_sums[j] += offset
                own_squares[j] += offset * offset


def scatter_matrix(x: Tensor, columns: Tensor, mean: Tensor, factor: Tensor) -> Tensor:
    narrow = not is_sparse(x) and factor.dtype == torch.float32  # the kernels take dense float32
    zero_shares = (x[:: max(1, len(x) // 500), columns] == 0).float().mean(0) if narrow else factor * 0
    if len(columns) > 100 and zero_shares.mean() > 0.7:
        return sparse_scatter(x, columns, mean, factor, zero_shares > 0.1)
    if (
        not narrow or torch.backends.cpu.get_cpu_capability() != "AVX2"
    ):  # with other vectors, BLAS is the safer bet
        return centring.scatter_matrix.definition(x, columns, mean, factor)
    p, threads = len(columns), torch.get_num_threads()
    panels = -(-p // PANEL)
    down, across = torch.tril_indices(panels, panels, device=x.device)
    head = mean.float()
    recipe = array(columns), array(torch.stack([head, (mean - head).float(), factor]))
    sums = mean.new_zeros(len(down), PANEL, PANEL)
    parts = x.new_empty(threads, *sums.shape)
    for rows in x.split(threads * CHUNK):
        chunks = -(-len(rows) // CHUNK)
        in_parallel(_scatter, chunks, len(rows) * p * p / 100, array(rows), *recipe, array(parts))
        for part in parts[:chunks]:
            sums += part
    blocks = mean.new_empty(panels, PANEL, panels, PANEL)
    blocks[down, :, across], blocks[across, :, down] = sums, sums.mT
    return blocks.view(panels * PANEL, -1)[:p, :p].contiguous()


@kernel
def _scatter(
    start: int, stop: int, x: np.ndarray, columns: np.ndarray, recipe: np.ndarray, parts: np.ndarray
) -> None:
    panels = np.zeros((-(-len(columns) // PANEL), DEPTH, PANEL), np.float32)
    for chunk in range(start, stop):
        parts[chunk] = 0
        for top in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(x)), DEPTH):
            depth, block = min(DEPTH, len(x) - top), 0
            for i in range(depth):
                _centre_row(x, top + i, columns, recipe, panels, i)
            for down in range(len(panels)):
                for across in range(down + 1):
                    for first in range(0, PANEL, 4):
                        at = ((chunk * parts.shape[1] + block) * PANEL + first) * PANEL
                        _multiply(panels, down, first, across, depth, parts, at)
                    block += 1


@inline
def _centre_row(
    x: np.ndarray, row: int, columns: np.ndarray, recipe: np.ndarray, panels: np.ndarray, i: int
) -> None:
    p = len(columns)
    for j in range(0, p, LANES):
        if j + LANES <= p and cell(columns, j + LANES - 1) - cell(columns, j) == LANES - 1:
            offsets = load(x, row * x.shape[1] + cell(columns, j)) - load(recipe, j) - load(recipe, p + j)
            store(panels, (j // PANEL * DEPTH + i) * PANEL + j % PANEL, offsets * load(recipe, 2 * p + j))
        else:
            for c in range(j, min(p, j + LANES)):
                offset = x[row, columns[c]] - recipe[0, c] - recipe[1, c]
                panels[c // PANEL, i, c % PANEL] = offset * recipe[2, c]


@inline
def _multiply(
    panels: np.ndarray, down: int, first: int, across: int, depth: int, parts: np.ndarray, at: int
) -> None:
    """Add the products of four columns of one panel with all the columns of another."""
    a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = zeros(panels)
    for i in range(depth):
        left, right = (down * DEPTH + i) * PANEL + first, (across * DEPTH + i) * PANEL
        u, v, w = load(panels, right), load(panels, right + LANES), load(panels, right + 2 * LANES)
        a, b = cell(panels, left), cell(panels, left + 1)
        c, d = cell(panels, left + 2), cell(panels, left + 3)
        a0, a1, a2, b0, b1, b2 = a0 + a * u, a1 + a * v, a2 + a * w, b0 + b * u, b1 + b * v, b2 + b * w
        c0, c1, c2, d0, d1, d2 = c0 + c * u, c1 + c * v, c2 + c * w, d0 + d * u, d1 + d * v, d2 + d * w
    sums = (a0, a1, a2, b0, b1, b2, c0, c1, c2, d0, d1, d2)
    for part in range(len(sums)):
        store(parts, at + part * LANES, load(parts, at + part * LANES) + sums[part])
