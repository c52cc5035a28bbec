"""An exact summary of any number of rows, for PCA in batches."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.ops.algebra.centring import Centred
from torchreduce.runtime.interrupts import interruptible
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.shard import ALONE


class RowSummary(NamedTuple):
    rows: int
    mean: Tensor
    triangle: Tensor  # R of the centred rows' QR: it has their scatter matrix, without squaring them


def add_rows(before: RowSummary | None, x: Tensor) -> RowSummary:
    rows, mean, triangle = before or (0, x[0].double(), x[:0].double())
    require_memory(
        24 * (len(triangle) + len(x)) * x.shape[1], x.device, "partial_fit", "Use smaller batches, or fit."
    )
    offsets = x.double() - mean  # a constant column stays exactly zero
    shift, total = offsets.mean(0), rows + len(x)
    between = shift * (rows * len(x) / total) ** 0.5  # the scatter of the two means
    stacked = torch.cat([triangle.double(), offsets - shift, between[None]])
    return RowSummary(
        total, mean + shift * (len(x) / total), interruptible(torch.linalg.qr)(stacked, mode="r").R
    )


class StreamedRows(Centred):
    """A summary, standing in for the centred rows themselves in an SVD."""

    def __init__(self, summary: RowSummary, standardize: bool, dtype: torch.dtype) -> None:
        self.triangle, self.n, self.shard = summary.triangle, summary.rows, ALONE
        self.x, self.input_dtype, self.device = summary.triangle[:0].to(dtype), dtype, summary.triangle.device
        self._set_scale(summary.mean, summary.triangle.square().sum(0) / max(1, self.n - 1), standardize)

    def tiles(self, dtype: torch.dtype, own: bool = True, least_rows: int = 256) -> Iterator[Tensor]:
        yield (self.triangle[:, self.columns] / self.scale).to(dtype)
