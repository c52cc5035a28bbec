"""Dissimilarities for a tile of pairs at a time, with the columns read in turn."""

import triton
import triton.language as tl
from torch import Tensor

from torchreduce.ops.pairs import distances
from torchreduce.runtime.gpu_kernels import launched, quotient, root

# Rows and columns for one warp. A thread has several of each, and so loads few values for many pairs.
TILE, RULES_TILE = (8, 128), (4, 128)
STRETCH = 512
SQUARE, ABSOLUTE = tl.constexpr(distances.SQUARE), tl.constexpr(distances.ABSOLUTE)
CATEGORY, PRESENCE = tl.constexpr(distances.CATEGORY), tl.constexpr(distances.PRESENCE)
ABUNDANCE = tl.constexpr(distances.ABUNDANCE)


def euclidean(a: Tensor, b: Tensor) -> Tensor:
    result = a.new_empty(len(a), len(b))
    _euclidean[_tiles(a, b, TILE)](
        a.T.contiguous(), b.T.contiguous(), result, len(a), len(b), a.shape[1], *TILE, num_warps=1
    )
    return result


def between(a: Tensor, b: Tensor, rules: Tensor) -> Tensor:
    result = a.new_empty(len(a), len(b))
    _between[_tiles(a, b, RULES_TILE)](
        a.T.contiguous(),
        b.T.contiguous(),
        rules,
        result,
        len(a),
        len(b),
        a.shape[1],
        *RULES_TILE,
        num_warps=1,
    )
    return result


def at_offsets(x: Tensor, offsets: Tensor, rules: Tensor) -> Tensor:
    (n, width), result = x.shape, x.new_empty(len(offsets), len(x))
    if len(offsets):
        programs = len(offsets) * triton.cdiv(n, STRETCH)
        _at_offsets[(programs,)](x.T.contiguous(), offsets.contiguous(), rules, result, n, width, STRETCH)
    return result


def _tiles(a: Tensor, b: Tensor, tile: tuple[int, int]) -> tuple[int]:
    # The grid has one axis, since CUDA limits its other two to 65,535 programs.
    return (triton.cdiv(len(a), tile[0]) * triton.cdiv(len(b), tile[1]),)


@triton.jit
def _own_tile(n: int, rows: tl.constexpr, columns: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    tile = tl.program_id(0).to(tl.int64)
    across = tl.cdiv(n, columns)
    return tile // across * rows + tl.arange(0, rows), tile % across * columns + tl.arange(0, columns)


@launched
def _euclidean(
    a: tl.tensor,
    b: tl.tensor,
    result: tl.tensor,
    m: int,
    n: int,
    width: int,
    rows: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    i, j = _own_tile(n, rows, columns)
    left, right = a + tl.minimum(i, m - 1), b + tl.minimum(j, n - 1)
    sums = tl.zeros((rows, columns), result.dtype.element_ty)
    for _ in range(width):
        gap = tl.load(left)[:, None] - tl.load(right)[None, :]
        sums += gap * gap
        left += m
        right += n
    tl.store(result + i[:, None] * n + j[None, :], root(sums), (i < m)[:, None] & (j < n)[None, :])


@triton.jit
def _by_rules(
    left: tl.tensor, right: tl.tensor, rules: tl.tensor, m: int, n: int, width: int, zeros: tl.tensor
) -> tl.tensor:
    """`left` and `right` point into the first of columns of m and of n, and broadcast to `zeros`."""
    numerator = zeros
    denominator = zeros
    shared = zeros != 0
    for column in range(width):
        rule = tl.load(rules + column)
        x = tl.load(left)
        y = tl.load(right)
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
    ratio = tl.where(shared, quotient(numerator, tl.where(denominator > 0, denominator, 1)), float("nan"))
    return tl.where(rule == SQUARE, root(numerator), tl.where(rule == ABSOLUTE, numerator, ratio))


@launched
def _between(
    a: tl.tensor,
    b: tl.tensor,
    rules: tl.tensor,
    result: tl.tensor,
    m: int,
    n: int,
    width: int,
    rows: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    i, j = _own_tile(n, rows, columns)
    left = a + tl.minimum(i, m - 1)[:, None]
    right = b + tl.minimum(j, n - 1)[None, :]
    values = _by_rules(left, right, rules, m, n, width, tl.zeros((rows, columns), result.dtype.element_ty))
    tl.store(result + i[:, None] * n + j[None, :], values, (i < m)[:, None] & (j < n)[None, :])


@launched
def _at_offsets(
    x: tl.tensor,
    offsets: tl.tensor,
    rules: tl.tensor,
    result: tl.tensor,
    n: int,
    width: int,
    stretch: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    across = tl.cdiv(n, stretch)
    s = program // across
    i = program % across * stretch + tl.arange(0, stretch)
    own = tl.minimum(i, n - 1)
    partner = own + tl.load(offsets + s)
    partner = tl.where(partner < n, partner, partner - n)
    values = _by_rules(
        x + own, x + partner, rules, n, n, width, tl.zeros((stretch,), result.dtype.element_ty)
    )
    tl.store(result + s * n + i, values, i < n)
