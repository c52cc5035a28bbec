"""The one pass in which a run looks over a table that stays on disk."""

import hashlib
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchreduce.inputs.tables import like_input
from torchreduce.io.fingerprint import digest_of
from torchreduce.io.table import Table
from torchreduce.ops.algebra.matrices import is_sparse, pick_rows, stacked_rows, stored_values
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
    picked, missing = [], 0
    for rows_of_tile, tile in zip(tiles, source.read(tiles), strict=True):
        note_progress(f"{len(digests) / len(tiles):.0%}")
        digests.append(_digest(tile))
        if (values := stored_values(tile)).sum().isnan():
            missing += int(values.isnan().sum())
        own = rows[slice(*rows.searchsorted([rows_of_tile.start, rows_of_tile.stop]))]
        picked.append(pick_rows(tile, torch.from_numpy(own - rows_of_tile.start)))
    own_sample = stacked_rows(picked, sum(part.shape[0] for part in picked)) if picked else None
    del picked
    found = shard.to_first((b"".join(digests), missing, own_sample))
    if not found:
        fingerprint, missing = shard.from_first(None)
        return Survey(fingerprint, missing, rows, None)
    fingerprint = digest_of(table, [np.frombuffer(b"".join(part[0] for part in found), np.uint8)])
    fingerprint, missing = shard.from_first((fingerprint, sum(part[1] for part in found)))
    values = like_input(stacked_rows([part[2] for part in found if part[2] is not None], count), None)
    return Survey(fingerprint, missing, rows, table.take(rows, values))


def _digest(tile: Tensor) -> bytes:
    parts = (
        [tile.crow_indices().long(), tile.col_indices().int(), tile.values()] if is_sparse(tile) else [tile]
    )
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.contiguous().numpy().data)
    return digest.digest()
