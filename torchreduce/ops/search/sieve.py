"""Neighbour search for a GPU, in rounds that each gather a few candidates and keep the best so far.

Parts are visited nearest first, so the limits soon tighten, and the last round takes most of the rows.
"""

import torch
from torch import Tensor

from torchreduce.ops.pairs.distances import euclidean
from torchreduce.ops.search.candidates import (
    NO_ROW,
    SIDE,
    Parts,
    Route,
    collect,
    exact_keys,
    padded,
    padded_width,
    squares_in,
)
from torchreduce.ops.search.partition import ROUNDING, PartitionedIndex
from torchreduce.runtime import memory
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.tiles import row_tiles

BLOCKS_AT_ONCE = 2048  # enough to keep a large card busy, though blocks differ in their work


class SieveIndex(PartitionedIndex):
    part_rows = 512

    def __init__(self, x: Tensor, query_count: int) -> None:
        super().__init__(x, query_count)
        needed = 4 * len(x) * padded_width(x.shape[1])
        require_memory(needed, x.device, "The neighbour search", "Reduce the columns with PCA first.")
        self.parts = Parts.of(self.x, self.order, self.sizes, self.centres)

    def search(
        self, k: int, rows: Tensor | None = None, queries: Tensor | None = None, probe_radius: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        asked = self.x if queries is None else queries
        rows = torch.arange(len(asked), device=asked.device) if rows is None else rows
        cell_ids = self.cell_ids[rows] if queries is None else self._cell_ids_of(asked[rows])
        distances, indices = asked.new_empty(len(rows), k), asked.new_empty(len(rows), k, dtype=torch.int32)
        blocks = _in_blocks(cell_ids)
        room = SIDE * (3 + k // SIDE)
        cells = SIDE * (2 * len(self.centres) + 8 * (room + k) + 2 * self.parts.centres.shape[1])
        for places in blocks.split(_blocks_at_once(cells * asked.element_size(), asked.device)):
            points = asked[rows[places]]
            selves = rows[places] if queries is None else torch.full_like(places, -1)
            keys = self._best_keys(
                points, selves, self._route(points, cell_ids[places]), k, room, probe_radius
            )
            # A query that pads its block has the same answer twice.
            distances[places.flatten()], indices[places.flatten()] = self._unpacked(
                keys.flatten(0, 1), points.flatten(0, 1)
            )
        return distances, indices

    def whole_blocks(self, share: slice) -> slice:
        lower_bounds = torch.nn.functional.pad(self.sizes.cumsum(0), (1, 0))
        return slice(
            int(lower_bounds[lower_bounds <= share.start][-1]),
            int(lower_bounds[lower_bounds >= share.stop][0]),
        )

    def _route(self, points: Tensor, cell_ids: Tensor) -> Route:
        tables = points.new_empty(2, len(points), len(self.centres), SIDE, dtype=torch.float32)
        for tile in row_tiles(len(points), SIDE * max(self.centres.shape), points.device):
            squares = euclidean(points[tile].flatten(0, 1), self.centres).square_()
            tables[0, tile] = squares.unflatten(0, (-1, SIDE)).mT
            tables[1, tile] = self._borders(squares, cell_ids[tile].flatten()).unflatten(0, (-1, SIDE)).mT
        return Route(tables[0].mean(2).argsort(stable=True).int(), *tables)

    def _borders_met_by(self, rows: Tensor) -> Tensor:
        """A row also sees every part that another in its block asks for."""
        blocks = _in_blocks(self.cell_ids)
        block_of = torch.empty_like(self.cell_ids)
        block_of[blocks] = torch.arange(len(blocks), device=rows.device)[:, None]
        mates = blocks[block_of[rows]]
        own = super()._borders_met_by
        tiles = row_tiles(len(rows), SIDE * max(len(self.centres), self.x.shape[1]), rows.device)
        return torch.cat([own(mates[tile].flatten()).unflatten(0, (-1, SIDE)).amin(1) for tile in tiles])

    def _best_keys(
        self, points: Tensor, selves: Tensor, route: Route, k: int, room: int, probe_radius: float
    ) -> Tensor:
        best = points.new_full((len(points), SIDE, k), NO_ROW, dtype=torch.int64)
        busy = torch.arange(len(points), device=points.device)
        progress = route.visits.new_zeros(len(points), 2)
        queries = padded(points)
        while len(busy):
            limits = squares_in(best[busy, :, -1]) * (1 + ROUNDING)  # so that ties come in too
            is_settled = limits == 0
            radii = limits.sqrt().mul_(max(probe_radius, 1e-30)).masked_fill_(is_settled, -torch.inf)
            limits.masked_fill_(is_settled, -torch.inf)
            found, progress = collect(queries, self.parts, route, busy, progress, limits, radii, room)
            keys = torch.cat([best[busy], exact_keys(points, selves, self.x, self.order, busy, found)], dim=2)
            best[busy] = keys.topk(k, largest=False).values
            left = (progress[:, 0] < len(self.centres)).nonzero()[:, 0]
            busy, progress = busy[left], progress[left]
        return best

    def _unpacked(self, keys: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        indices = keys.bitwise_and(2**31 - 1).clamp_max_(len(self.x) - 1).int()
        distances = squares_in(keys).sqrt_().to(points.dtype)
        if points.dtype == torch.float32:
            return distances, indices
        for tile in row_tiles(len(points), 2 * keys.shape[1] * points.shape[1], points.device):
            distances[tile] = self.x[indices[tile]].sub_(points[tile, None]).norm(dim=2)
        distances, order = distances.sort(stable=True)
        return distances, indices.gather(1, order)


def _blocks_at_once(bytes_each: int, device: torch.device) -> int:
    """A block's answer does not depend on the others, so this may follow the free memory."""
    count = int(max(1, min(BLOCKS_AT_ONCE, memory.room(device) / 3 / bytes_each)))
    require_memory(2 * count * bytes_each, device, "The neighbour search", "Use fewer rows or neighbours.")
    return count


def _in_blocks(cell_ids: Tensor) -> Tensor:
    """Places in `cell_ids`, (blocks, SIDE). A block is from one part, whose last query repeats to fill it."""
    sizes = cell_ids.bincount()
    counts = -(-sizes // SIDE)
    ends = sizes.cumsum(0)
    part = torch.repeat_interleave(counts)
    within = torch.arange(len(part), device=cell_ids.device) - (counts.cumsum(0) - counts)[part]
    places = ((ends - sizes)[part] + SIDE * within)[:, None] + torch.arange(SIDE, device=cell_ids.device)
    return cell_ids.argsort(stable=True)[places.minimum(ends[part, None] - 1)]
