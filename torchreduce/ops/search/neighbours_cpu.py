"""Neighbour search among the parts of a k-means partition, of which most are too far to need a look."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchreduce.ops.algebra.matrices import csr
from torchreduce.ops.algebra.sparse import sparse_product
from torchreduce.ops.layout.far_groups import GROUP
from torchreduce.ops.pairs.distances import euclidean
from torchreduce.ops.search.kd_tree import tree_order
from torchreduce.ops.search.neighbours import Index
from torchreduce.ops.search.scan_cpu import pack_parts, scan_parts, squares_to_centres
from torchreduce.runtime.compiling import array
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import BROAD, MULTIPLIES_BYTES, WIDE

PART_ROWS = 192  # on average, or more for over 75,000 rows
SAMPLE_PER_PART, ROUNDS = 32, 4  # of k-means
BYTE_WIDTHS = range(32, 2**16)  # where products of bytes are quicker, and their sums fit
BLOCK = 384  # queries that share each part while it is in cache


def build_index(x: Tensor, query_count: int) -> Index:
    return PartitionedIndex(x, query_count)


class PartitionedIndex(Index):
    def __init__(self, x: Tensor, query_count: int) -> None:
        self.x, n = x.contiguous(), len(x)
        count = max(1, n // max(PART_ROWS, int(0.7 * math.sqrt(n))))
        self._find_centres(count if query_count > 2 * count else 1)
        self.homes = self._homes_of(self.x)
        self.order, self.sizes = (
            self.homes.argsort(stable=True),
            self.homes.bincount(minlength=len(self.centres)),
        )
        self.apart = euclidean(self.centres, self.centres)
        starts = np.r_[0, (-(-array(self.sizes) // BROAD)).cumsum()]
        members = np.full((starts[-1], BROAD), -1, np.int32)
        gaps = BROAD * starts[:-1] - array(self.sizes.cumsum(0) - self.sizes)
        members.flat[np.arange(n) + gaps.repeat(array(self.sizes))] = array(self.order)
        as_bytes = MULTIPLIES_BYTES and x.shape[1] in BYTE_WIDTHS
        lines, kind = (-(-x.shape[1] // 4), np.int32) if as_bytes else (x.shape[1], np.float32)
        panels: np.ndarray = np.empty((len(members), 1 + lines, BROAD), kind)
        norms, steps = np.empty((2, *members.shape), np.float32)
        packed = members, panels, norms, steps, np.empty(len(members), np.float32)
        part_of_panel = np.arange(len(self.centres)).repeat(np.diff(starts))
        rows, centres = array(self.x), array(self.centres)
        in_parallel(pack_parts, len(members), x.numel(), rows, centres, part_of_panel, packed)
        self._packed = rows, centres, array(self.apart), starts, packed

    def search(
        self, k: int, rows: Tensor | None = None, queries: Tensor | None = None, reach: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        asked = self.x if queries is None else queries.contiguous()
        rows = torch.arange(len(asked), device="cpu") if rows is None else rows
        homes = self.homes[rows] if queries is None else self._homes_of(asked)
        turns, m, count = homes.argsort(stable=True), len(rows), len(self.centres)
        chosen, parts = array(rows[turns]), array(homes[turns])
        squares, indices = (
            asked.new_full((m, k), torch.inf),
            asked.new_full((m, k), len(self.x), dtype=torch.int32),
        )
        heaps = array(squares), array(indices)
        # What an approximate search finds depends on its blocks, so those must not depend on the threads.
        size = BLOCK if reach < 1 else max(GROUP, min(BLOCK, -(-m // torch.get_num_threads())))

        def search_blocks(start: int, stop: int) -> None:
            for block in (slice(size * place, size * (place + 1)) for place in range(start, stop)):
                to_centres = self._squares_to_centres(asked, chosen[block])
                visits = np.r_[np.unique(parts[block]), to_centres[:, :count].mean(0).argsort()]
                found = (heap[block] for heap in heaps)
                scan_parts(
                    array(asked),
                    chosen[block],
                    queries is None,
                    to_centres,
                    parts[block],
                    visits,
                    self._packed,
                    reach,
                    *found,
                )

        in_parallel(search_blocks, -(-m // size), m * (100 * k + reach * self.x.numel() / 50))
        if not (turns.diff() > 0).all():
            back = turns.argsort()
            squares, indices = squares.index_select(0, back), indices.index_select(0, back)
        return squares.sqrt_(), indices.clamp_max_(len(self.x) - 1)

    def reach_for(self, recall: float, rows: Tensor, distances: Tensor, indices: Tensor) -> float:
        homes = self.homes[rows]
        squares = torch.from_numpy(self._squares_to_centres(self.x, array(rows))[:, : len(self.centres)])
        needed = (squares - squares.gather(1, homes[:, None])) / (2 * self.apart[homes] * distances[:, -1:])
        needed = needed.nan_to_num_(0, 2)
        reach = float(needed.gather(1, self.homes[indices]).quantile(recall))
        approximate, exact = (((needed <= limit) * self.sizes).sum() for limit in (reach, 1))
        return reach if exact > 2 * approximate + 2000 * len(rows) else 1.0

    def _find_centres(self, count: int) -> None:
        sample = self.x[
            RandomStream(0, Purpose.PARTITION).subset(len(self.x), SAMPLE_PER_PART * count, self.x.device)
        ]
        self._set_centres(sample[:count] if count > 1 else sample.median(0, keepdim=True).values)
        for _ in range(ROUNDS if count > 1 else 0):
            homes = self._homes_of(sample)
            sizes = homes.bincount(minlength=count)
            starts, shares = (
                pad(sizes.cumsum(0), (1, 0)),
                sizes.repeat_interleave(sizes).to(sample.dtype) ** -1,
            )
            means = sparse_product(
                sample, csr(starts, homes.argsort(stable=True), shares, (count, len(sample)))
            )
            self._set_centres(means.where(sizes[:, None] > 0, self.centres))
        # In this order, nearby rows are near in memory too.
        self._set_centres(self.centres[torch.from_numpy(tree_order(array(self.centres), 2))])

    def _set_centres(self, centres: Tensor) -> None:
        self.centres, padded = centres, pad(centres, (0, 0, 0, -len(centres) % WIDE))
        self._centre_panels = array(padded.unflatten(0, (-1, WIDE)).mT)

    def _squares_to_centres(self, asked: Tensor, rows: np.ndarray) -> np.ndarray:
        squares = np.empty((len(rows), WIDE * len(self._centre_panels)), self._centre_panels.dtype)
        squares_to_centres(array(asked), rows, self._centre_panels, squares)
        return squares

    def _homes_of(self, asked: Tensor) -> Tensor:
        homes, count = np.zeros(len(asked), np.int64), len(self.centres)

        def assign(start: int, stop: int) -> None:
            for first in range(start, stop, BLOCK):
                rows = np.arange(first, min(first + BLOCK, stop))
                homes[rows] = self._squares_to_centres(asked, rows)[:, :count].argmin(1)

        in_parallel(assign, len(asked) * (count > 1), asked.numel() * count / 30)
        return torch.from_numpy(homes)
