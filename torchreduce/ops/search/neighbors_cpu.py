"""Neighbour search on the CPU, which scans packed panels of each part that is in reach."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchreduce.ops.layout.far_groups import GROUP
from torchreduce.ops.search.index import Index
from torchreduce.ops.search.partition import PartitionedIndex
from torchreduce.ops.search.scan_cpu import pack_parts, scan_parts, squares_to_centres
from torchreduce.runtime.compiling import array
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import BROAD, MULTIPLIES_PAIRS, WIDE

PAIR_WIDTHS = range(24, 2**16)  # where products of 16-bit integers are quicker, and close enough
BLOCK = 384  # queries that share each part while it is in cache


def build_index(x: Tensor, query_count: int) -> Index:
    index = ScanIndex(x, query_count)
    index.search(1, index.order[:1])  # a kernel that cannot be built must fail here, where dispatch sees it
    return index


class ScanIndex(PartitionedIndex):
    part_rows = 192

    def __init__(self, x: Tensor, query_count: int) -> None:
        super().__init__(x, query_count)
        starts = np.r_[0, (-(-array(self.sizes) // BROAD)).cumsum()]
        members = np.full((starts[-1], BROAD), -1, np.int32)
        gaps = BROAD * starts[:-1] - array(self.sizes.cumsum(0) - self.sizes)
        members.flat[np.arange(len(x)) + gaps.repeat(array(self.sizes))] = array(self.order)
        as_pairs = MULTIPLIES_PAIRS and x.shape[1] in PAIR_WIDTHS
        lines, kind = (-(-x.shape[1] // 2), np.int32) if as_pairs else (x.shape[1], np.float32)
        panels: np.ndarray = np.empty((len(members), lines, BROAD), kind)
        packed = members, panels, *np.empty((2, *members.shape), np.float32)
        part_of_panel = np.arange(len(self.centres)).repeat(np.diff(starts))
        rows, centres = array(self.x), array(self.centres)
        in_parallel(pack_parts, len(members), x.numel(), rows, centres, part_of_panel, packed)
        self._packed = rows, centres, array(self.apart), starts, packed

    def search(
        self, k: int, rows: Tensor | None = None, queries: Tensor | None = None, probe_radius: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        asked = self.x if queries is None else queries.contiguous()
        rows = torch.arange(len(asked), device="cpu") if rows is None else rows
        cell_ids = self.cell_ids[rows] if queries is None else self._cell_ids_of(asked)
        turns = cell_ids.argsort(stable=True)
        m = len(rows)
        count = len(self.centres)
        chosen, parts = array(rows[turns]), array(cell_ids[turns])
        squares = asked.new_full((m, k), torch.inf)
        indices = asked.new_full((m, k), len(self.x), dtype=torch.int32)
        heaps = array(squares), array(indices)
        # What an approximate search finds depends on its blocks, so those must not depend on the threads.
        size = BLOCK if probe_radius < 1 else max(GROUP, min(BLOCK, -(-m // torch.get_num_threads())))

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
                    probe_radius,
                    *found,
                )

        in_parallel(search_blocks, -(-m // size), m * (100 * k + probe_radius * self.x.numel() / 50))
        if not (turns.diff() > 0).all():
            back = turns.argsort()
            squares, indices = squares.index_select(0, back), indices.index_select(0, back)
        return squares.sqrt_(), indices.clamp_max_(len(self.x) - 1)

    def whole_blocks(self, share: slice) -> slice:
        return slice(share.start // BLOCK * BLOCK, min(-(-share.stop // BLOCK) * BLOCK, len(self.x)))

    def _set_centres(self, centres: Tensor) -> None:
        self.centres = centres
        padded = pad(centres, (0, 0, 0, -len(centres) % WIDE))
        self._centre_panels = array(padded.unflatten(0, (-1, WIDE)).mT)

    def _squares_to_centres(self, asked: Tensor, rows: np.ndarray) -> np.ndarray:
        squares = np.empty((len(rows), WIDE * len(self._centre_panels)), self._centre_panels.dtype)
        squares_to_centres(array(asked), rows, self._centre_panels, squares)
        return squares

    def _cell_ids_of(self, asked: Tensor) -> Tensor:
        cell_ids = np.zeros(len(asked), np.int64)
        count = len(self.centres)

        def assign(start: int, stop: int) -> None:
            for first in range(start, stop, BLOCK):
                rows = np.arange(first, min(first + BLOCK, stop))
                cell_ids[rows] = self._squares_to_centres(asked, rows)[:, :count].argmin(1)

        in_parallel(assign, len(asked) * (count > 1), asked.numel() * count / 30)
        return torch.from_numpy(cell_ids)
