"""A sparse matrix times a dense one. A program owns its sums, whose order in cuSPARSE varies between runs."""

import triton
import triton.language as tl
from torch import Tensor

from torchreduce.runtime.gpu_kernels import launched


def sparse_product(dense: Tensor, x: Tensor) -> Tensor:
    width = dense.shape[1]
    result = dense.new_empty(x.shape[0], width)
    across = min(64, triton.next_power_of_2(width))
    if result.numel():
        parts = (part.contiguous() for part in (x.crow_indices(), x.col_indices(), x.values(), dense))
        _multiply[(len(result), triton.cdiv(width, across))](*parts, result, width, across, 32, num_warps=2)
    return result


@launched
def _multiply(
    starts: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
    dense: tl.tensor,
    result: tl.tensor,
    width: int,
    across: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    j = tl.program_id(1) * across + tl.arange(0, across)
    entry = tl.load(starts + row).to(tl.int64)
    end = tl.load(starts + row + 1)
    sums = tl.zeros((block, across), result.dtype.element_ty)
    while entry < end:
        entries = entry + tl.arange(0, block)
        others = tl.load(columns + entries, entries < end, 0).to(tl.int64)
        real = (entries < end)[:, None] & (j < width)[None, :]
        factors = tl.load(values + entries, entries < end, 0).to(sums.dtype)
        sums += factors[:, None] * tl.load(dense + others[:, None] * width + j[None, :], real, 0)
        entry += block
    tl.store(result + row * width + j, tl.sum(sums, 0), j < width)
