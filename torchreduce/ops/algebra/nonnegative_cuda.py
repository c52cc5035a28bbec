"""Non-negative descent in one launch. A program takes every step of one row, with the matrix in registers."""

import triton
import triton.language as tl
from torch import Tensor

from torchreduce.ops.algebra import nonnegative
from torchreduce.runtime.gpu_kernels import SAME_SUM_IN_ALL_THREADS, launched

ROUND = tl.constexpr(nonnegative.ROUND)


def nonnegative_descent(start: Tensor, linear: Tensor, gram: Tensor, steps: int, tolerance: float) -> Tensor:
    (batch, n, k), result = start.shape, start.new_empty(start.shape)
    side = triton.next_power_of_2(k)
    if result.numel():
        tensors = start.contiguous(), linear.contiguous(), gram.contiguous(), result
        warps = min(8, max(1, side * side * start.element_size() // 4096))
        _descend[(batch * n,)](
            *tensors,
            n if gram.ndim == 3 else 1,
            k,
            steps,
            float(tolerance),
            side,
            num_warps=warps,
            **SAME_SUM_IN_ALL_THREADS,
        )
    return result


@triton.jit
def _inverse(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, 1 / tl.where(x > 0, x, 1), 0)


@launched
def _descend(
    start: tl.tensor,
    linear: tl.tensor,
    grams: tl.tensor,
    result: tl.tensor,
    rows_per_gram: int,
    k: int,
    steps: int,
    tolerance: float,
    side: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    i = tl.arange(0, side)
    own = grams + row // rows_per_gram * k * k
    gram = tl.load(own + i[:, None] * k + i[None, :], (i < k)[:, None] & (i < k)[None, :], 0)
    sizes = tl.sqrt(tl.load(own + i * (k + 1), i < k, 0))
    rates = _inverse(sizes * tl.sum(gram * _inverse(sizes)[:, None], 0))
    wanted, w = tl.load(linear + row * k + i, i < k, 0), tl.load(start + row * k + i, i < k, 0)
    ahead = w
    age = tl.zeros((), w.dtype)
    step = tl.zeros((), tl.int32)
    while step < steps:
        before = w
        w = tl.maximum(ahead + rates * (wanted - tl.sum(gram * ahead[:, None], 0)), 0)
        correction = w - ahead
        age = age + 1
        step = step + 1
        ahead = before + (w - before) * (2 - 3 / (age + 3))
        if step % ROUND == 0:
            is_on_course = tl.sum(correction * (w - before)) >= 0
            age, ahead = tl.where(is_on_course, age, 0), tl.where(is_on_course, ahead, w)
            has_settled = tl.sqrt(tl.sum(correction * correction)) <= tolerance * tl.sqrt(tl.sum(w * w))
            step = tl.where(has_settled & (tolerance > 0), steps, step)
    tl.store(result + row * k + i, w, i < k)
