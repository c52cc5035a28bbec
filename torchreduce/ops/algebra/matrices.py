"""The few things that dense and sparse (CSR) matrices must both do."""

import functools
import itertools
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from scipy.spatial.distance import squareform
from torch import Tensor

from torchreduce.runtime.devices import stored_bytes
from torchreduce.runtime.dispatch import is_traced
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.tiles import joined, row_tiles

_first_use = threading.Lock()


class SparseRows(NamedTuple):
    """Compressed sparse rows: row i holds entries `starts[i]` to `starts[i + 1]`. The types are a graph's."""

    starts: Tensor  # int64
    columns: Tensor  # int32
    values: Tensor  # float32

    @classmethod
    def from_neighbors(cls, indices: Tensor, values: Tensor) -> "SparseRows":
        starts = torch.arange(len(indices) + 1, device=indices.device) * indices.shape[1]
        return cls(starts, indices.flatten().int(), values.flatten())

    def take(self, rows: slice) -> "SparseRows":
        starts = self.starts[rows.start : rows.stop + 1]
        entries = slice(int(starts[0]), int(starts[-1]))
        return SparseRows(starts - starts[0], self.columns[entries], self.values[entries])

    @classmethod
    def stacked(cls, parts: Iterable["SparseRows"]) -> "SparseRows":
        """Each part is let go once it has been copied."""
        starts, columns, values = (list(field) for field in zip(*parts, strict=True))
        if len(starts) == 1:
            return cls(starts[0], columns[0], values[0])
        counts = torch.cat([own.diff() for own in starts])
        return cls(torch.nn.functional.pad(counts.cumsum(0), (1, 0)), _drained(columns), _drained(values))

    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.starts.diff(), output_size=len(self.values))


def _drained(parts: list[Tensor]) -> Tensor:
    return joined((parts.pop(0) for _ in range(len(parts))), sum(map(len, parts)))


def stacked_rows(tiles: Iterable[Tensor], n: int) -> Tensor:
    """Tiles that are all dense or all sparse, and have `n` rows in all, as one matrix."""
    first = next(tiles := iter(tiles))
    if first.shape[0] == n:
        return first
    share = n / max(1, first.shape[0])
    needed = stored_bytes(first) * share * (1.5 if is_sparse(first) else 1)
    require_memory(needed, first.device, "Holding all the rows", "Pass fewer rows at a time.")
    tiles = itertools.chain([first], tiles)
    if not is_sparse(first):
        return joined(tiles, n)
    starts, columns, values = SparseRows.stacked(
        SparseRows(tile.crow_indices(), tile.col_indices().int(), tile.values()) for tile in tiles
    )
    kind = torch.int32 if len(values) < 2**31 else torch.int64
    return csr(starts.to(kind), columns.to(kind), values, (n, first.shape[1]))


def is_sparse(x: Tensor) -> bool:
    return x.layout != torch.strided


def csr(starts: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int]) -> Tensor:
    with _first_use:
        _spend_beta_warning()
    return torch.sparse_csr_tensor(
        starts, columns, values, tuple(shape), device=values.device, check_invariants=False
    )


@functools.cache
def _spend_beta_warning() -> None:
    """torch calls the layout a beta, once. Changing the filters at every call would not be thread-safe."""
    with warnings.catch_warnings(action="ignore"):
        torch.ones(1, 1, device="cpu").to_sparse_csr()


def with_values(x: Tensor, values: Tensor) -> Tensor:
    """A sparse matrix with the pattern of `x`."""
    return csr(x.crow_indices(), x.col_indices(), values, x.shape)


def stored_values(x: Tensor) -> Tensor:
    """A dense matrix itself, or a sparse one's entries as a column."""
    return x.values()[:, None] if is_sparse(x) else x


def take_rows(x: Tensor, rows: slice) -> Tensor:
    """A range of rows, in the layout of `x`."""
    if not is_sparse(x):
        return x[rows]
    part = SparseRows(x.crow_indices(), x.col_indices(), x.values()).take(rows)
    return csr(*part, (len(part.starts) - 1, x.shape[1]))


def parts_of(x: Tensor, device: torch.device) -> Iterator[slice]:
    """Ranges of rows that each take about the memory of a tile."""
    return row_tiles(x.shape[0], cells_in_a_row(x), device)


def cells_in_a_row(x: Tensor) -> int:
    """On average. A sparse entry counts twice, for its index."""
    return -(-stored_values(x).numel() * (1 + is_sparse(x)) // max(1, x.shape[0]))


def dense_rows(x: Tensor, rows: slice) -> Tensor:
    return take_rows(x, rows).to_dense()


def pick_rows(x: Tensor, rows: Tensor) -> Tensor:
    """The given rows, in the layout of `x`."""
    if not is_sparse(x):
        return x[rows]
    firsts, counts = x.crow_indices()[rows], x.crow_indices().diff()[rows]
    starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    entries = torch.arange(int(starts[-1]), device=x.device) + (firsts - starts[:-1]).repeat_interleave(
        counts
    )
    return csr(starts, x.col_indices()[entries].long(), x.values()[entries], (len(rows), x.shape[1]))


def looked_up(table: Tensor, places: Tensor) -> Tensor:
    """`table[places]`, without the int64 copy that indexing makes of int32 places."""
    return table.index_select(0, places.flatten()).view_as(places)


def inverse_of(order: Tensor) -> Tensor:
    """The int32 place of each number in a permutation. Unlike `argsort`, it takes linear time."""
    places = torch.arange(len(order), dtype=torch.int32, device=order.device)
    return torch.empty_like(places).index_copy_(0, order, places)


def column_medians(x: Tensor) -> Tensor:
    """The lower median, without NaN. On a GPU, torch's own is refused when determinism is asked for."""
    if x.is_cpu:
        return x.nanmedian(0).values
    middle = ((~x.isnan()).sum(0, keepdim=True) - 1).clamp_min(0) // 2
    return x.sort(0).values.gather(0, middle)[0]


def condensed(matrix: Tensor) -> Tensor:
    """The cells above the diagonal, a row at a time."""
    if matrix.is_cpu and not is_traced(matrix):
        return torch.from_numpy(squareform(matrix.detach().numpy(), checks=False))
    rows, columns = torch.triu_indices(len(matrix), len(matrix), 1, device=matrix.device)
    return matrix[rows, columns]
