"""The steps of `Preprocess` that take each row by itself."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import csr, is_sparse, with_values
from torchreduce.ops.algebra.sparse import scaled_rows, select_columns, totals_of
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.shard import Shard


@dataclass(frozen=True)
class RowSteps:
    """In this order. None leaves a step out."""

    passed: Tensor | None = None  # the columns that met the limits. No later step sees the others
    total: float | None = None
    log1p: bool = False
    log2_pseudocount: float | None = None
    quantiles: Tensor | None = None

    @property
    def keep_zeros(self) -> bool:
        return self.quantiles is None and self.log2_pseudocount in (None, 1)

    def __call__(self, x: Tensor, features: Tensor | None = None) -> Tensor:
        """Those columns of the result. They are chosen early, so that the rest has less to do."""
        x = x if self.keep_zeros else x.to_dense()
        if self.passed is not None:
            x = _columns_of(x, passed := self.passed.to(x.device))
            features = None if features is None else torch.searchsorted(passed, features)
        factors = self.total / divisors_of(totals_of(x)) if self.total else None
        if self.quantiles is None:
            return self._logged(scaled_rows(_columns_of(x, features), factors))
        return _columns_of(_at_quantiles(self._logged(scaled_rows(x, factors)), self.quantiles), features)

    def _logged(self, x: Tensor) -> Tensor:
        if not self.log1p and self.log2_pseudocount is None:
            return x
        if is_sparse(x):
            return with_values(x, self._logged(x.values()))
        return x.log1p() if self.log2_pseudocount is None else (x + self.log2_pseudocount).log2()

    def before_logarithm(self, x: Tensor) -> Tensor:
        if self.log2_pseudocount is not None:
            return x.exp2() - self.log2_pseudocount
        return x.expm1() if self.log1p else x


def divisors_of(totals: Tensor) -> Tensor:
    return totals.where(totals > 0, 1)


def mean_quantiles(tiles: Iterable[Tensor], shard: Shard) -> Tensor:
    """The mean of the sorted rows. One with missing cells is first stretched to the full length."""
    sums = torch.zeros((), dtype=torch.float64, device="cpu")
    for tile in tiles:
        ordered, counts = _sorted(tile.to_dense().double())
        shares = torch.linspace(0, 1, tile.shape[1], dtype=torch.float64, device=tile.device)
        stretched = _between(ordered, shares * (counts - 1).clamp_min(0))
        sums = sums + torch.cat([stretched, torch.ones_like(stretched[:, :1])], 1).where(counts > 0, 0).sum(0)
    sums = shard.sum(sums)
    return sums[:-1] / sums[-1]


def _at_quantiles(x: Tensor, quantiles: Tensor) -> Tensor:
    """Tied cells take their mean rank, as in limma's `normalizeQuantiles`."""
    ordered, counts = _sorted(x.detach())
    cells = x.detach().nan_to_num(math.inf).contiguous()
    ranks = (
        torch.searchsorted(ordered, cells) + torch.searchsorted(ordered, cells, right=True) - 1
    ).double() / 2
    shares = (ranks / (counts - 1)).where(counts > 1, 0.5).clamp_(0, 1)
    values = _between(quantiles.to(shares).expand(len(x), -1), shares * (len(quantiles) - 1))
    return x.where(x.isnan(), values.to(x.dtype))


def _sorted(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row with its missing cells last, and the number of the others."""
    return x.nan_to_num(math.inf).sort().values, (~x.isnan()).sum(1, keepdim=True)


def _between(rows: Tensor, places: Tensor) -> Tensor:
    return rows.gather(1, places.floor().long()).lerp(rows.gather(1, places.ceil().long()), places.frac())


def _columns_of(x: Tensor, columns: Tensor | None) -> Tensor:
    width = x.shape[1] if columns is None else len(columns)
    if is_sparse(x):
        entry_bytes = 24 * width / x.shape[1] + 24 * x.is_cuda  # a GPU selects by masks
        require_memory(entry_bytes * len(x.values()), x.device, "Preprocessing", "Set top_features.")
    if columns is None or width == x.shape[1]:
        return x
    if not is_sparse(x):
        return x.index_select(1, columns)
    places = columns.new_full((x.shape[1],), -1).index_copy(0, columns, torch.arange(width).to(columns))
    starts, kept, values = select_columns(x.values(), x, places.to(x.col_indices().dtype))
    return csr(starts.to(kept.dtype), kept, values, (x.shape[0], width))
