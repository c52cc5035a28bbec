"""An exact summary of any number of rows, for PCA in batches."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.rows import TensorRows
from torchreduce.runtime.interrupts import interruptible
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.shard import ALONE


class RowSummary(NamedTuple):
    rows: int
    mean: Tensor
    triangle: Tensor  # R of the centred rows' QR: it has their scatter matrix, without squaring them


def add_rows(before: RowSummary | None, x: Tensor, center: bool = True) -> RowSummary:
    rows, mean, triangle = before or (0, x[0].double() * center, x[:0].double())
    require_memory(
        24 * (len(triangle) + len(x)) * x.shape[1], x.device, "partial_fit", "Use smaller batches, or fit."
    )
    offsets = x.double() - mean  # a constant column stays exactly zero
    shift = offsets.mean(0) * center
    total = rows + len(x)
    between = shift * (rows * len(x) / total) ** 0.5  # the scatter of the two means
    stacked = torch.cat([triangle.double(), offsets - shift, between[None]])
    return RowSummary(
        total, mean + shift * (len(x) / total), interruptible(torch.linalg.qr)(stacked, mode="r").R
    )


class StreamedRows(Centred):
    """A summary, standing in for the centred rows themselves in an SVD."""

    def __init__(self, summary: RowSummary, standardize: bool, dtype: torch.dtype, center: bool) -> None:
        self.center = center
        self.triangle = summary.triangle
        self.n = summary.rows
        self.shard = ALONE
        self.rows = TensorRows(summary.triangle[:0].to(dtype))
        self.input_dtype = dtype
        self.device = summary.triangle.device
        self._set_scale(summary.mean, summary.triangle.square().sum(0) / max(1, self.n - 1), standardize)

    def tiles(self, dtype: torch.dtype, own: bool = True, least_rows: int = 256) -> Iterator[Tensor]:
        yield (self.triangle[:, self.columns] / self.scale).to(dtype)


def in_own_units(data: Centred) -> dict[str, Tensor]:
    """`data.summary` for all the columns, as they were before they were scaled."""
    columns, p = data.columns, len(data.mean)
    if (scatter := data.summary.get("scatter_")) is not None:
        scatter = scatter * data.scale * data.scale[:, None]
        if len(columns) < p:
            scatter = scatter.new_zeros(p, p).index_put_((columns[:, None], columns), scatter)
        return {"scatter_": scatter}
    if (triangle := data.summary.get("triangle_")) is not None:
        return {
            "triangle_": triangle.new_zeros(len(triangle), p).index_copy_(1, columns, triangle * data.scale)
        }
    return {} if len(columns) else {"triangle_": data.mean.new_zeros(0, p)}


def factor_of(scatter: Tensor) -> Tensor:
    """An R with RᵀR = `scatter`. It is taken of the correlations, so that no column's unit costs digits."""
    lengths = scatter.diagonal().double().sqrt()
    units = lengths.where(lengths > 0, 1)
    values, vectors = interruptible(torch.linalg.eigh)(scatter / units / units[:, None])
    return values.where(values > 1e-14 * values[-1], 0).sqrt()[:, None] * vectors.T * lengths
