"""What a walk needs of dense rows, under the Euclidean distance. They are read through `Rows` alone."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import column_medians
from torchreduce.ops.pairs.euclidean_cpu import square_between
from torchreduce.ops.rows import Rows
from torchreduce.ops.search.neighbors import build_index
from torchreduce.ops.search.walk.byte_rows import ByteRows
from torchreduce.ops.search.walk.leaves import rough_graph
from torchreduce.runtime.compiling import array, kernel
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.stages import all_rows_of, pieces_of
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import cell, prefetch

ORIGIN_ROWS = 128
EXACT_CELLS = 2**22  # of the rows that an exact search holds at once
HELD_CELLS = 2**26  # of the neighbours that are measured at once
BLUR = 1 / 8  # of its neighbourhood's radius. With a larger error, a row's code cannot tell which are nearest


class DenseSource:
    """Distances come divided by `unit`, a power of two."""

    power = 2  # of the distances, in the gaps that a walk measures

    def __init__(self, rows: Rows, unit: float = 1.0, shard: Shard = ALONE) -> None:
        self.rows = rows
        self.unit = unit
        self.n, width = rows.shape
        self.most_work = self.n / 12  # rows that a walk measures in the time of an exact search
        origin = column_medians(rows.take(torch.arange(0, self.n, -(-self.n // ORIGIN_ROWS), device="cpu")))

        def encode(some: slice) -> list[Tensor]:
            points = ByteRows.of(rows.subset(some), origin)
            return [
                torch.from_numpy(points.codes),
                torch.from_numpy(points.errors() / np.float32(BLUR * unit)),
            ]

        codes, self._least_radii = all_rows_of("coding", self.n, encode, shard)
        self.points = ByteRows.over(codes, width)

    def rough_graph(self, count: int, draws: np.random.Generator, shard: Shard) -> tuple[Tensor, Tensor]:
        order, near = rough_graph(self.points, count, draws, shard)
        (codes,) = all_rows_of(
            "sorting",
            self.n,
            lambda some: [torch.from_numpy(self.points.take(array(order[some])).codes)],
            shard,
        )
        self.points = ByteRows.over(codes, self.points.width)
        return order, near

    def is_blurred(self, rows: Tensor, radii: Tensor) -> Tensor:
        return (radii > 0) & (radii < self._least_radii[rows])

    def nearest_of(self, rows: Tensor, candidates: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The exact distances and the numbers of the k nearest among each row's candidates."""
        distances = torch.empty(len(rows), k, dtype=self.rows.dtype, device="cpu")
        indices = torch.empty_like(distances, dtype=torch.int32)
        step = max(1, HELD_CELLS // candidates.shape[1] // self.rows.shape[1])
        for some in map(slice, range(0, len(rows), step), range(step, len(rows) + step, step)):
            x, places = self.rows.holding(torch.cat([rows[some, None].int(), candidates[some]], 1))
            arguments = map(array, (x, places, candidates[some], distances[some], indices[some]))
            in_parallel(_measure, len(places), places.numel() * x.shape[1] / 4, *arguments)
        return distances.div_(self.unit), indices

    def search_exactly(self, rows: Tensor, k: int, shard: Shard = ALONE) -> tuple[Tensor, Tensor]:
        """Processes that ask for the same rows can share the work."""
        queries = self.rows.take(rows) / self.unit
        distances, indices = queries.new_full((len(rows), k), torch.inf), rows.new_zeros(len(rows), k)

        def keep_nearest(gaps: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
            gaps, best = (
                part[:, :k]
                for part in gaps.masked_fill(numbers == rows[:, None], torch.inf).sort(stable=True)
            )
            return gaps, numbers.gather(1, best)

        tiles = pieces_of(shard.share(self.n), self.n, max(4 * k, EXACT_CELLS // self.rows.shape[1]))
        for tile, x in zip(tiles, self.rows.read(tiles), strict=True):
            more = build_index(x / self.unit, 1).search(min(k + 1, len(x)), queries=queries)
            distances, indices = keep_nearest(
                torch.cat([distances, more[0]], 1), torch.cat([indices, more[1] + tile.start], 1)
            )
        distances, indices = keep_nearest(*(shard.joined(part.T).T for part in (distances, indices)))
        return distances.contiguous(), indices.int()


@kernel
def _measure(
    start: int,
    stop: int,
    x: np.ndarray,
    places: np.ndarray,
    candidates: np.ndarray,
    distances: np.ndarray,
    indices: np.ndarray,
) -> None:
    """A row of `places` has where in `x` a query is, and then its candidates. Those are nearly in order."""
    count, width = candidates.shape[1], x.shape[1]
    squares, rows = np.empty(count, x.dtype), np.empty(count, np.int32)
    for query in range(start, stop):
        for entry in range(count):
            ahead = cell(places, min(query * (count + 1) + entry + 12, places.size - 1))
            for axis in range(0, min(width, 128), 16):
                prefetch(x, ahead * width + axis)
            square, slot = square_between(x, places[query, 0], x, places[query, entry + 1]), entry
            while slot and cell(squares, slot - 1) > square:
                squares[slot], rows[slot] = cell(squares, slot - 1), cell(rows, slot - 1)
                slot -= 1
            squares[slot], rows[slot] = square, candidates[query, entry]
        for slot in range(distances.shape[1]):
            distances[query, slot], indices[query, slot] = np.sqrt(squares[slot]), rows[slot]
