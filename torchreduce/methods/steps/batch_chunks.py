"""Rows regrouped into equal chunks of one batch each, so that a single product serves many batches."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchreduce.runtime.tiles import row_tiles

LEAST_HEIGHT, MOST_HEIGHT = 8, 512
CHUNKS_PER_BATCH = 6  # on average, so that padding adds under a tenth


class Chunks:
    """`rows`, (chunks, height), numbers the rows of each chunk. A batch's last chunk is padded."""

    def __init__(self, batch: Tensor) -> None:
        n, device = len(batch), batch.device
        sorted_batch, order = batch.sort(stable=True)
        present, sizes = sorted_batch.unique_consecutive(return_counts=True)
        height = min(MOST_HEIGHT, max(LEAST_HEIGHT, n // (CHUNKS_PER_BATCH * len(present))))
        counts = (sizes + height - 1) // height
        self.batches = present.repeat_interleave(counts)
        padding = counts * height - sizes
        places = torch.arange(n, device=device) + (padding.cumsum(0) - padding).repeat_interleave(sizes)
        slots = order.new_full((len(self.batches) * height,), -1).index_copy_(0, places, order)
        self.is_row = (slots >= 0).view(-1, height)
        self.rows = slots.clamp_min_(0).view(-1, height)
        self._places = torch.empty_like(places).index_copy_(0, order, places)
        self._listed_batches = self.batches.tolist()

    def grouped(self, x: Tensor, some: slice = slice(None)) -> Tensor:
        """(chunks, height, columns)"""
        rows = self.rows[some]
        return x.index_select(0, rows.flatten()).view(*rows.shape, -1)

    def ungrouped(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, self._places)

    def tiles(self, width: int) -> Iterator[slice]:
        """Ranges of chunks. On a CPU, `width` cells for each of their rows stay in the core's own cache."""
        cells = self.rows.shape[1] * width
        return row_tiles(len(self.rows), 8 * cells if self.rows.is_cpu else cells // 4, self.rows.device)

    def add_by_batch(self, totals: Tensor, values: Tensor, some: slice = slice(None)) -> Tensor:
        """Add each chunk's values to those of its batch, in a fixed order."""
        listed = self._listed_batches[some]
        span = torch.arange(listed[0], listed[-1] + 1, device=totals.device)
        members = (span[:, None] == self.batches[some]).to(totals.dtype)
        totals[listed[0] : listed[-1] + 1].flatten(1).addmm_(members, values.flatten(1).to(totals.dtype))
        return totals
