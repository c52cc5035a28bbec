"""Copying rows that are slow to read into a scratch folder, for a method that reads them many times."""

from torch import Tensor

from torchreduce.ops.algebra.matrices import csr
from torchreduce.ops.rows import JoinedRows, Rows, TensorRows
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.stages import PIECES, all_rows_of, parts_of

PIECE_CELLS = 2**25


def spooled(rows: Rows, shard: Shard) -> Rows:
    """Each process reads only its own share of the source. All can then read any row."""
    n, width = rows.shape
    pieces = max(PIECES, n * rows.cells_per_row // (PIECE_CELLS * shard.world))
    stage = f"reading {width} {'sparse ' * rows.is_sparse}columns"  # which tells one step's from another's
    if not rows.is_sparse:
        (x,) = all_rows_of(stage, n, lambda some: [rows.subset(some).whole()], shard, pieces)
        return TensorRows(x)

    def make(some: slice) -> list[Tensor]:
        x = rows.subset(some).whole()
        return [x.crow_indices(), x.col_indices(), x.values()]

    parts = parts_of(stage, n, make, shard, pieces)
    return JoinedRows(
        [
            TensorRows(csr(starts, columns, values, (len(starts) - 1, width)))
            for _, (starts, columns, values) in parts
        ]
    )
