"""The one pass in which a run looks over a table that stays on disk."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchreduce.inputs.tables import like_input
from torchreduce.io.fingerprint import digest_of
from torchreduce.io.table import Table
from torchreduce.ops.algebra.matrices import csr, is_sparse, pick_rows, stacked_rows, stored_values
from torchreduce.runtime.devices import CPU
from torchreduce.runtime.progress import note_progress
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.tiles import row_tiles

FEWEST_SAMPLED_ROWS, MOST_SAMPLED_ROWS, SAMPLED_CELLS = 2000, 100_000, 2**26


class Survey(NamedTuple):
    fingerprint: str  # which does not depend on how the rows are divided among files or processes
    missing_cells: int
    rows: np.ndarray  # the numbers of the random rows that stand for all in the report
    sample: Table | None  # those rows in memory, in the first process alone


def surveyed(table: Table, seed: int, shard: Shard) -> Survey:
    """Each process reads its own share of the rows."""
    source, n = table.values, len(table)
    count = min(n, max(FEWEST_SAMPLED_ROWS, min(MOST_SAMPLED_ROWS, SAMPLED_CELLS // source.cells_per_row)))
    rows = np.sort(np.random.default_rng(seed).choice(n, count, replace=False))
    tiles = list(row_tiles(n, source.cells_per_row, CPU))
    tiles = tiles[shard.share(len(tiles))]
    digests: list[bytes] = []
    picked, missing = _Pile(), 0
    for rows_of_tile, tile in zip(tiles, source.read(tiles), strict=True):
        note_progress(f"{len(digests) / len(tiles):.0%}")
        digests.append(_digest(tile))
        if (values := stored_values(tile)).sum().isnan():
            missing += int(values.isnan().sum())
        own = rows[slice(*rows.searchsorted([rows_of_tile.start, rows_of_tile.stop]))]
        picked.add(pick_rows(tile, torch.from_numpy(own - rows_of_tile.start)))
    found = shard.to_first((b"".join(digests), missing, picked.whole()))
    if not found:
        fingerprint, missing = shard.from_first(None)
        return Survey(fingerprint, missing, rows, None)
    fingerprint = digest_of(table, [np.frombuffer(b"".join(part[0] for part in found), np.uint8)])
    fingerprint, missing = shard.from_first((fingerprint, sum(part[1] for part in found)))
    values = like_input(stacked_rows([part[2] for part in found if part[2] is not None], count), None)
    return Survey(fingerprint, missing, rows, table.take(rows, values))


class _Pile:
    """Rows that come a few at a time. Small tensors would pin the heap between the tiles that are read."""

    def __init__(self) -> None:
        self.fields = bytearray(), bytearray(), bytearray()  # values; if sparse, columns and rows' lengths
        self.last: Tensor | None = None

    def add(self, rows: Tensor) -> None:
        self.last = rows
        places = [rows.col_indices().int(), rows.crow_indices().diff().int()] if is_sparse(rows) else []
        for field, part in zip(self.fields, [stored_values(rows), *places], strict=False):
            field.extend(part.numpy().tobytes())

    def whole(self) -> Tensor | None:
        if self.last is None or not (self.fields[0] or self.fields[2]):
            return None
        kinds: tuple[Any, ...] = stored_values(self.last).numpy().dtype, np.int32, np.int32
        arrays = (np.frombuffer(field, kind) for field, kind in zip(self.fields, kinds, strict=True))
        values, columns, lengths = map(torch.from_numpy, arrays)
        if not is_sparse(self.last):
            return values.view(-1, self.last.shape[1])
        starts = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
        return csr(starts, columns, values, (len(lengths), self.last.shape[1]))


def _digest(tile: Tensor) -> bytes:
    parts = (
        [tile.crow_indices().long(), tile.col_indices().int(), tile.values()] if is_sparse(tile) else [tile]
    )
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.contiguous().numpy().data)
    return digest.digest()
