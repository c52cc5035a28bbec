"""Checks of matrices with a value for each pair of rows: dissimilarities, weights and kernels."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch import Tensor

from torchreduce.inputs.batches import Batches
from torchreduce.inputs.ids import matching_rows
from torchreduce.inputs.objects import Named, coerce_input, column_names
from torchreduce.inputs.tables import as_matrix, name_cell
from torchreduce.ops.algebra.matrices import is_sparse
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.tiles import tiles_of

ROUNDING = 1e-5  # of the largest entry: asymmetry below this is averaged away
ROUNDING_STEPS = 64  # of a float near 1, by which a similarity may be off


def as_dissimilarities(x: Any) -> Tensor:
    """A symmetric matrix with a zero diagonal, from a square or condensed one. NaN is missing."""
    matrix = as_square(x, "A precomputed dissimilarity matrix", missing=True)
    diagonal = matrix.diagonal().nan_to_num()
    largest = _largest(matrix)
    # Distances made with a matrix product have a diagonal near the root of the rounding error.
    if (wrong := diagonal.abs() > max(100 * ROUNDING * largest, _rounding(matrix, largest))).any():
        row = int(wrong.nonzero()[0])
        raise ValueError(
            f"A dissimilarity matrix has zeros on its diagonal, but {name_cell(x, row, row)} is "
            f"{float(diagonal[row]):g}. If these are similarities or correlations, convert them "
            "first, as with 1 - r."
        )
    matrix.fill_diagonal_(0)
    return _without_negatives(matrix, x, "dissimilarities")


def refuse_likely_dissimilarities(x: Any) -> None:
    """For a table that is about to be taken as features under some metric."""
    x = np.asarray(x, object) if isinstance(x, list | tuple) and x and np.shape(x[0]) == (len(x),) else x
    shape = tuple(getattr(x, "shape", ()))
    if len(shape) != 2 or not 2 < shape[0] == shape[1] or getattr(x, "is_features", False):
        return
    try:
        _refuse_sparse(x)
        given = as_matrix(_as_table(x), missing=True).detach()
        # A look at the diagonal spares nearly every square table the copy below.
        if given.diagonal().nan_to_num().abs().max() >= 0.01 * _largest(given):
            return
        as_dissimilarities(x)
    except (ValueError, TypeError):
        return
    raise ValueError(
        "The data is square and symmetric, with zeros on its diagonal. If it holds dissimilarities, pass "
        "metric='precomputed' (method.metric=precomputed on the command line). If its columns are features, "
        "pass tr.as_features(x) (data.as_features=true)."
    )


def as_cross_dissimilarities(x: Any) -> Tensor:
    """The dissimilarities of new rows (down) to the training rows (across)."""
    _refuse_sparse(x)
    return _without_negatives(as_matrix(_as_table(x), missing=True), x, "dissimilarities")


def as_pair_weights(x: Any, n: int, index: pd.Index | None) -> Tensor:
    """`index` is that of the data's rows."""
    matrix = _without_negatives(as_square(x, "weights"), x, "weights")
    if isinstance(x, pd.DataFrame) and (places := matching_rows(x, index, "weights", "X")) is not None:
        matrix = matrix[places][:, places]
    if len(matrix) != n:
        raise ValueError(f"weights has {len(matrix)} rows, but the data has {n}.")
    return matrix


def as_square(x: Any, subject: str, missing: bool = False) -> Tensor:
    """A new symmetric matrix. A vector is read as the upper triangle, row by row, as scipy's."""
    _refuse_sparse(x)
    x = np.asarray(x) if isinstance(x := coerce_input(x), list | tuple) else x
    x = x.rows if isinstance(x, Batches) else x
    if x.ndim == 1:
        condensed = x.to_frame() if isinstance(x, pd.Series) else x[:, None]
        return _expand(as_matrix(condensed, missing=missing).detach()[:, 0], subject)
    given = as_matrix(_as_table(x), missing=missing).detach()
    if given.shape[0] != given.shape[1]:
        raise ValueError(f"{subject} must be square; got shape {tuple(given.shape)}.")
    _check_labels(x, subject)
    matrix = _new_square(given, len(given), subject)
    allowed = _rounding(given, _largest(given))
    for tile in tiles_of(given):
        across, down = given[tile], given[:, tile].T.contiguous()
        if (wrong := (across - down).abs() > allowed).any():
            row, column = wrong.nonzero()[0].tolist()
            row += tile.start
            raise ValueError(
                f"{subject} must be symmetric, but {name_cell(x, row, column)} is "
                f"{float(given[row, column]):g} and its mirror is {float(given[column, row]):g}. "
                "Average the matrix with its transpose if that suits the data."
            )
        matrix[tile] = across.fmin(down).add_(across.fmax(down)).div_(2)  # one triangle is enough
    return matrix


def _as_table(x: Any) -> Any:
    return dataclasses.replace(x, is_pair_matrix=False) if isinstance(x, Named) else x


def _new_square(like: Tensor, n: int, subject: str) -> Tensor:
    require_memory(n * n * like.element_size(), like.device, subject, "Pass the rows and a metric instead.")
    return like.new_zeros(n, n)


def _expand(condensed: Tensor, subject: str) -> Tensor:
    n = (1 + math.isqrt(1 + 8 * len(condensed))) // 2
    if n * (n - 1) // 2 != len(condensed):
        raise ValueError(
            f"{subject} given as a vector must have n(n-1)/2 entries; got {len(condensed)}. "
            "Reshape your data if it is a matrix."
        )
    matrix = _new_square(condensed, n, subject)
    for row, entries in enumerate(condensed.split(list(range(n - 1, 0, -1)))):
        matrix[row, row + 1 :] = matrix[row + 1 :, row] = entries
    return matrix


def _largest(matrix: Tensor) -> float:
    tiles = tiles_of(matrix)
    return max(float(matrix[tile].nan_to_num().abs_().max()) for tile in tiles)


def _rounding(matrix: Tensor, largest: float) -> float:
    """The size of error that rounding can explain.

    1 - r is off by steps of a float near 1, however small it is. Every entry is then a whole number of
    half steps, which tells such a matrix from one that is merely in small units.
    """
    some = matrix[:: max(1, len(matrix) // 16)].nan_to_num().double()
    for dtype in (torch.float32, torch.float64):
        step = torch.finfo(dtype).eps
        if ROUNDING * largest < ROUNDING_STEPS * step < largest and not (some % (step / 2)).any():
            return ROUNDING_STEPS * step
    return ROUNDING * largest


def _without_negatives(matrix: Tensor, given: Any, noun: str) -> Tensor:
    tile = min(tiles_of(matrix), key=lambda tile: float(matrix[tile].nan_to_num().min()))
    row, column = divmod(
        tile.start * matrix.shape[1] + int(matrix[tile].nan_to_num().argmin()), matrix.shape[1]
    )
    if not matrix[row, column] < 0:
        return matrix
    if matrix[row, column] < -_rounding(matrix, _largest(matrix)):
        raise ValueError(
            f"Negative values in data cannot be {noun}: found {float(matrix[row, column]):g} at "
            f"{name_cell(given, row, column)}."
        )
    return matrix.clamp_min(0)


def _check_labels(x: Any, subject: str) -> None:
    columns = column_names(x)
    rows = [str(label) for label in x.index] if columns else None
    if rows and columns and rows != columns and set(rows) == set(columns):
        raise ValueError(f"{subject} has its rows and its columns in different orders.")


def _refuse_sparse(x: Any) -> None:
    x = x.values if isinstance(x, Named) else x
    if scipy.sparse.issparse(x) or (isinstance(x, Tensor) and is_sparse(x)):
        raise ValueError(
            "A sparse matrix of pairs is ambiguous: an absent entry could be zero or missing. "
            "Pass a dense one, with NaN for missing pairs."
        )
