"""Dissimilarities for a square of pairs at a time, with the columns read in turn."""

import triton
import triton.language as tl
from torch import Tensor

from torchreduce.ops.pairs import distances

SIDE = 64
SQUARE, ABSOLUTE = tl.constexpr(distances.SQUARE), tl.constexpr(distances.ABSOLUTE)
CATEGORY, PRESENCE = tl.constexpr(distances.CATEGORY), tl.constexpr(distances.PRESENCE)
ABUNDANCE = tl.constexpr(distances.ABUNDANCE)


def euclidean(a: Tensor, b: Tensor) -> Tensor:
    result = a.new_empty(len(a), len(b))
    _euclidean[_squares(a, b)](a.T.contiguous(), b.T.contiguous(), result, len(a), len(b), a.shape[1], SIDE)
    return result


def between(a: Tensor, b: Tensor, rules: Tensor) -> Tensor:
    result = a.new_empty(len(a), len(b))
    _between[_squares(a, b)](
        a.T.contiguous(), b.T.contiguous(), rules, result, len(a), len(b), a.shape[1], SIDE
    )
    return result


def _squares(a: Tensor, b: Tensor) -> tuple[int]:
    return (triton.cdiv(len(a), SIDE) * triton.cdiv(len(b), SIDE),)  # only the first axis has no low limit


@triton.jit
def _own_square(n: int, side: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    square, across = tl.program_id(0).to(tl.int64), tl.cdiv(n, side)
    return square // across * side + tl.arange(0, side), square % across * side + tl.arange(0, side)


@triton.jit
def _euclidean(
    a: tl.tensor, b: tl.tensor, result: tl.tensor, m: int, n: int, width: int, side: tl.constexpr
) -> None:
    i, j = _own_square(n, side)
    left, right = a + i, b + j
    sums = tl.zeros((side, side), result.dtype.element_ty)
    for _ in range(width):
        gap = tl.load(left, i < m, 0)[:, None] - tl.load(right, j < n, 0)[None, :]
        sums += gap * gap
        left += m
        right += n
    tl.store(result + i[:, None] * n + j[None, :], tl.sqrt(sums), (i < m)[:, None] & (j < n)[None, :])


@triton.jit
def _between(
    a: tl.tensor,
    b: tl.tensor,
    rules: tl.tensor,
    result: tl.tensor,
    m: int,
    n: int,
    width: int,
    side: tl.constexpr,
) -> None:
    i, j = _own_square(n, side)
    left, right = a + i, b + j
    numerator = tl.zeros((side, side), result.dtype.element_ty)
    denominator = tl.zeros((side, side), result.dtype.element_ty)
    shared = tl.zeros((side, side), tl.int1)
    for column in range(width):
        rule = tl.load(rules + column)
        x, y = tl.load(left, i < m, 0)[:, None], tl.load(right, j < n, 0)[None, :]
        gap = tl.abs(x - y)
        known = gap == gap  # noqa: PLR0124  # false for NaN
        term = tl.where(rule == SQUARE, gap * gap, tl.where(rule == CATEGORY, tl.minimum(gap, 1), gap))
        size = tl.where(rule == PRESENCE, tl.maximum(x, y), tl.where(rule == ABUNDANCE, x + y, 1))
        numerator += tl.where(known, term, 0)
        denominator += tl.where(known, size, 0)
        shared |= known
        left += m
        right += n
    rule = tl.load(rules)
    ratio = tl.where(shared, numerator / tl.where(denominator > 0, denominator, 1), float("nan"))
    value = tl.where(rule == SQUARE, tl.sqrt(numerator), tl.where(rule == ABSOLUTE, numerator, ratio))
    tl.store(result + i[:, None] * n + j[None, :], value, (i < m)[:, None] & (j < n)[None, :])
