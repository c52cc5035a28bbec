"""The directions of greatest variance of a centred matrix, by three routes to one answer."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.eigen import leading_signs, orthonormal, top_eigenpairs, top_of_matrix
from torchreduce.ops.rows import Rows
from torchreduce.runtime.interrupts import interruptible
from torchreduce.runtime.memory import fits, require_memory

ROUTES = ("svd", "scatter", "randomized")
# In a scatter matrix, a variance below this share of the largest is lost in rounding.
RESOLUTION = {torch.float32: 1e-4, torch.float64: 1e-10}
# Multiplications up to which the SVD, the most accurate route, is instant, and up to which it is quick.
INSTANT_SVD = 1e6
QUICK_SVD = 5e7
MOST_SCATTER_COLUMNS_ON_DISK = 4096  # the scatter matrix takes one pass, and a search takes a dozen

Leading = Callable[[int], Tensor]  # gives so many of the first eigenvectors, as columns


class Axes(NamedTuple):
    """Float64 throughout. Directions past the rank, and constant columns, are zero."""

    directions: Tensor  # (k, p) unit rows, each with its largest entry positive
    variances: Tensor  # (k,), falling
    total_variance: Tensor
    rank: int  # counted up to k


def principal_axes(
    data: Centred, k: int, route: str = "auto", seed: int = 0, kept: int | None = None
) -> Axes:
    """With `kept`, only so many of the k directions are given. On wide data they are most of the work."""
    kept = k if kept is None else kept
    directions, variances = data.mean.new_zeros(kept, len(data.mean)), data.mean.new_zeros(k)
    total = (data.deviation[data.columns] / data.scale * data.unit).square().sum()
    found = min(k, data.n - data.center, data.shape[1])
    if found == 0:
        return Axes(directions, variances, total, 0)
    route = _choose_route(data, found) if route == "auto" else route
    squares, leading, resolution = _decompose(data, found, route, seed)
    deviations = (squares.clamp_min(0) / (data.n - 1)).sqrt()
    noise = _rounding_noise(data)
    real = squares > resolution * squares[0]
    is_clear = bool(real.all() and deviations[-1] > noise.max())  # every axis stands above the noise
    vectors = leading(min(kept, found) if is_clear else found)
    if not is_clear:
        real &= deviations > (vectors * noise[:, None]).norm(dim=0)
        vectors = vectors[:, real][:, :kept]
    rank = int(real.sum())
    directions[: vectors.shape[1], data.columns] = (vectors * leading_signs(vectors)).T
    variances[:rank] = (deviations[real] * data.unit).square()
    return Axes(directions, variances, total, rank)


def takes_two_passes(rows: Rows) -> bool:
    """Whether the axes of these rows on disk come from their moments and their scatter matrix."""
    return not rows.is_sparse and rows.shape[1] <= min(len(rows), MOST_SCATTER_COLUMNS_ON_DISK)


def _choose_route(data: Centred, k: int) -> str:
    n, p = data.shape
    short = min(n, p)
    if n * p * short <= INSTANT_SVD:
        return "svd"
    if (short <= (MOST_SCATTER_COLUMNS_ON_DISK if data.rows.is_on_disk else 2000) or k > short / 10) and fits(
        _memory(data, "scatter", k), data.device, data.shard
    ):
        sparse_is_cheaper = data.rows.is_sparse and short > max(500, 10 * k) and n * p * short > QUICK_SVD
        return "randomized" if sparse_is_cheaper else "scatter"
    return "randomized"


def _memory(data: Centred, route: str, k: int) -> float:
    n, p = data.shape
    if n <= p and route == "scatter" and data.device.type == "cpu" and data.has_one_scale:
        return 40 * (n * n + p * k)
    return (80 if route == "svd" else 40) * p * p if n > p else (32 if route == "svd" else 16) * n * p


def _decompose(data: Centred, k: int, route: str, seed: int) -> tuple[Tensor, Leading, float]:
    """The top eigenvalues and vectors of XᵀX, and the share of the first below which all is noise.

    A route that squares the data is repeated with more digits if the k-th value needs them.
    """
    if route != "randomized":
        advice = "Use solver='randomized'."
        require_memory(_memory(data, route, k), data.device, f"The {route} solver", advice)
    if route == "svd":
        return *_svd(data, k), 1e-27
    # Where the SVD is quick, the scatter matrix is used only if it is about as exact.
    is_small = math.prod(data.shape) * min(data.shape) <= QUICK_SVD
    for dtype in (torch.float32, torch.float64) if data.suits_float32 else (torch.float64,):
        squares, leading = _scatter(data, k, dtype) if route == "scatter" else _search(data, k, dtype, seed)
        if squares[-1] > RESOLUTION[dtype] ** (0.5 if is_small else 1) * squares[0]:
            return squares, leading, 0.0
    resolved = int((squares > RESOLUTION[torch.float64] * squares[0]).sum())
    task = f"Telling the components after the first {resolved} from rounding"
    require_memory(_memory(data, "svd", k), data.device, task, f"Ask for at most {resolved}.")
    return *_svd(data, k), 1e-27


def _first_of(vectors: Tensor) -> Leading:
    return lambda count: vectors[:, :count]


def _svd(data: Centred, k: int) -> tuple[Tensor, Leading]:
    n, p = data.shape
    if n <= p:
        matrix = torch.cat(list(data.tiles(torch.float64, own=False)))
        vectors, singular, _ = interruptible(torch.linalg.svd)(matrix.T, full_matrices=False)
        data.summary = {"triangle_": (vectors * singular).T}
        return singular[:k].square(), _first_of(vectors)
    triangle = data.mean.new_zeros(0, p)  # R of X = QR has the singular values and axes of X
    for tile in data.tiles(torch.float64, own=False, least_rows=2 * p):
        triangle = interruptible(torch.linalg.qr)(torch.cat([triangle, tile]), mode="r").R
    data.summary = {"triangle_": triangle}
    _, singular, rows = interruptible(torch.linalg.svd)(triangle)
    return singular[:k].square(), _first_of(rows.T)


def _scatter(data: Centred, k: int, dtype: torch.dtype) -> tuple[Tensor, Leading]:
    n, p = data.shape
    if n > p:
        scatter = data.scatter(dtype)
        data.summary = {"scatter_": scatter}
        # The eigenvectors are found in `dtype`, for speed, and their values again in float64.
        vectors = top_of_matrix(scatter.to(dtype), k)[1].double()
        squares, turn = top_of_matrix(vectors.T @ scatter @ vectors, k)
        return squares, _first_of(vectors @ turn)
    products, to_directions = data.row_products(dtype)  # wide: XXᵀ is the small one
    squares, scores = top_of_matrix(products, k)
    return squares, lambda count: orthonormal(to_directions(scores[:, :count]))


def _search(data: Centred, k: int, dtype: torch.dtype, seed: int) -> tuple[Tensor, Leading]:
    like = data.mean.to(dtype)
    if dtype == torch.float32 and data.is_wide_and_sparse:
        multiply, to_directions = data.sparse_row_product()
        squares, scores = top_eigenpairs(multiply, data.n, k, like, seed)
        return squares, lambda count: orthonormal(to_directions(scores[:, :count]))
    squares, vectors = top_eigenpairs(data.scatter_product(), data.shape[1], k, like, seed)
    return squares, _first_of(vectors)


def _rounding_noise(data: Centred) -> Tensor:
    """The deviation that rounding of the input alone gives each column.

    The cap keeps real variation that rides on a large offset.
    """
    spread = data.deviation[data.columns] / data.scale
    size = torch.hypot(spread, data.mean[data.columns] / data.scale)
    return torch.minimum(4 * torch.finfo(data.input_dtype).eps * size, 1e-4 * spread)
