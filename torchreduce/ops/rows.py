"""The rows of a table as a solver reads them: a tile or a chosen few at a time, wherever they are kept."""

import abc
import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import (
    is_sparse,
    parts_of,
    pick_rows,
    stacked_rows,
    stored_values,
    take_rows,
)
from torchreduce.runtime.naming import naming_some
from torchreduce.runtime.tiles import row_tiles, tiles_of

Selection = slice | Tensor  # a range of rows, or their numbers


class Rows(abc.ABC):
    """A source defines `take`. Every tensor that it gives is dense or CSR, and is never written to."""

    shape: tuple[int, int]
    is_on_disk = False  # then a pass costs a reading of files, and a few chosen rows may cost a whole pass

    @abc.abstractmethod
    def take(self, rows: Selection) -> Tensor: ...

    def read(self, selections: Iterable[Selection]) -> Iterator[Tensor]:
        """`take` for each. A slow source may read ahead."""
        return map(self.take, selections)

    def holding(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """A tensor that has these rows, which may repeat, and the place of each in it."""
        distinct, places = rows.unique(return_inverse=True)
        return self.take(distinct), places.to(rows.dtype)

    def whole(self) -> Tensor:
        """All the rows at once, for a method that cannot work in tiles."""
        return stacked_rows(self.blocks(), len(self))

    def blocks(self) -> Iterator[Tensor]:
        """All the rows in order, in the largest pieces that the source can give at no extra cost."""
        return self.tiles(self.cells_per_row)

    def subset(self, rows: Selection) -> "Rows":
        return _Range(self, rows) if isinstance(rows, slice) else _Subset(self, rows)

    def tiles(
        self, cells_per_row: int, device: torch.device | None = None, least: int = 1
    ) -> Iterator[Tensor]:
        """All the rows in order, on `device`, in tiles that suit work of so many cells for each row."""
        device = device or self.device
        return (tile.to(device) for tile in self.read(row_tiles(len(self), cells_per_row, device, least)))

    def parts(self, device: torch.device) -> Iterator[Tensor]:
        """`blocks` on `device`. A GPU takes each a part at a time."""
        for block in self.blocks():
            is_taken_whole = device.type == "cpu" or block.shape[0] == 0
            parts = (
                [block] if is_taken_whole else (take_rows(block, rows) for rows in parts_of(block, device))
            )
            yield from (part.to(device) for part in parts)

    def stored_values(self) -> Iterator[Tensor]:
        """Every cell, or every entry of a sparse table, in tiles."""
        return (values[tile] for values in map(stored_values, self.blocks()) for tile in tiles_of(values))

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def dtype(self) -> torch.dtype:
        return self._sample.dtype

    @property
    def device(self) -> torch.device:
        return self._sample.device

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self._sample)

    @property
    def stored_cells(self) -> int:
        """For a sparse source that is not in memory, an estimate."""
        return stored_values(self._sample).numel() * len(self) // max(1, self._sample.shape[0])

    @property
    def cells_per_row(self) -> int:
        """On average. A sparse entry counts twice, for its index."""
        return -(-self.stored_cells * (1 + self.is_sparse) // max(1, len(self)))

    @functools.cached_property
    def _sample(self) -> Tensor:
        return self.take(slice(0, min(len(self), 64)))


class TensorRows(Rows):
    """Rows in memory, which cost nothing to read."""

    def __init__(self, x: Tensor) -> None:
        self.x = self._sample = x
        self.shape = x.shape[0], x.shape[1]

    def take(self, rows: Selection) -> Tensor:
        return take_rows(self.x, rows) if isinstance(rows, slice) else pick_rows(self.x, rows)

    def holding(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.x, rows

    def whole(self) -> Tensor:
        return self.x

    def blocks(self) -> Iterator[Tensor]:
        return iter([self.x])

    def subset(self, rows: Selection) -> Rows:
        return TensorRows(self.take(rows))


class MappedRows(Rows):
    """The rows after a step, which is applied whenever they are read, so that there is no copy.

    `function` is given a tile on `place`, and that tile's rows of each of `side` by keyword. `working_cells`
    is the width of its widest intermediate.
    """

    def __init__(
        self,
        source: Rows,
        function: Callable[..., Tensor],
        width: int,
        working_cells: int = 0,
        place: torch.device | None = None,
        side: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.source = source
        self.function = function
        self.shape = len(source), width
        self.working_cells = max(width, working_cells)
        self.place = place or source.device
        self.side = side or {}
        self.is_on_disk = source.is_on_disk

    def take(self, rows: Selection) -> Tensor:
        return self._applied(rows, self.source.take(rows))

    def read(self, selections: Iterable[Selection]) -> Iterator[Tensor]:
        asked, chosen = itertools.tee(selections)
        return map(self._applied, chosen, self.source.read(asked))

    def blocks(self) -> Iterator[Tensor]:
        return self.read(row_tiles(len(self), self._tile_cells, self.place, least=64))

    def subset(self, rows: Selection) -> Rows:
        return _Range(self, rows, self._tile_cells) if isinstance(rows, slice) else _Subset(self, rows)

    @property
    def _tile_cells(self) -> int:
        if not self.source.is_sparse:
            return max(self.working_cells, self.source.cells_per_row)
        is_read_in_place = self.place.type == "cpu" and not self.is_on_disk
        cells = 0 if is_read_in_place else self.source.cells_per_row
        return (
            self.source.cells_per_row
            if self.is_on_disk and self.is_sparse
            else max(self.working_cells, cells)
        )

    def _applied(self, rows: Selection, tile: Tensor) -> Tensor:
        side = {name: values[rows].to(self.place) for name, values in self.side.items()}
        with naming_some(range(len(self))[rows] if isinstance(rows, slice) else rows):
            return self.function(tile.to(self.place), **side).to(tile.device)

    @property
    def device(self) -> torch.device:
        return self.source.device


class JoinedRows(Rows):
    """The rows of several sources, one after another."""

    def __init__(self, sources: Sequence[Rows]) -> None:
        self.sources = sources
        self.starts = [0, *itertools.accumulate(map(len, sources))]
        self.shape = self.starts[-1], sources[0].shape[1]

    def take(self, rows: Selection) -> Tensor:
        if isinstance(rows, slice):
            pieces = self._pieces(rows)
            return stacked_rows((part.take(own) for part, own in pieces), len(range(len(self))[rows]))
        ordered, order = rows.cpu().sort()
        ends = torch.searchsorted(ordered, torch.tensor(self.starts, device="cpu")).tolist()
        tiles = [
            part.take(ordered[low:high] - first)
            for part, first, low, high in zip(self.sources, self.starts, ends, ends[1:], strict=False)
            if low < high
        ]
        return pick_rows(stacked_rows(tiles, len(rows)), order.argsort()) if tiles else self.take(slice(0, 0))

    def blocks(self) -> Iterator[Tensor]:
        return (block for part in self.sources for block in part.blocks())

    def subset(self, rows: Selection) -> Rows:
        if not isinstance(rows, slice):
            return super().subset(rows)
        return JoinedRows([part.subset(own) for part, own in self._pieces(rows)])

    @property
    def stored_cells(self) -> int:
        return sum(part.stored_cells for part in self.sources)

    def _pieces(self, rows: slice) -> list[tuple[Rows, slice]]:
        start, stop, _ = rows.indices(len(self))
        reached = range(bisect.bisect_right(self.starts, start) - 1, bisect.bisect_left(self.starts, stop))
        return [
            (
                self.sources[i],
                slice(max(0, start - self.starts[i]), min(stop, self.starts[i + 1]) - self.starts[i]),
            )
            for i in reached
        ] or [(self.sources[0], slice(0, 0))]


class _Range(Rows):
    """Consecutive rows of a source. A block suits `tile_cells` cells for each row."""

    def __init__(self, source: Rows, rows: slice, tile_cells: int | None = None) -> None:
        self.source = source
        self.first, stop, _ = rows.indices(len(source))
        self.shape = stop - self.first, source.shape[1]
        self.is_on_disk = source.is_on_disk
        self.tile_cells = tile_cells or source.cells_per_row
        self._sample = source._sample

    def take(self, rows: Selection) -> Tensor:
        return self.source.take(self._in_source(rows))

    def read(self, selections: Iterable[Selection]) -> Iterator[Tensor]:
        return self.source.read(map(self._in_source, selections))

    def blocks(self) -> Iterator[Tensor]:
        return self.tiles(self.tile_cells) if len(self) else iter([self.take(slice(0, 0))])

    @property
    def stored_cells(self) -> int:
        return self.source.stored_cells * len(self) // max(1, len(self.source))

    def _in_source(self, rows: Selection) -> Selection:
        if not isinstance(rows, slice):
            return rows + self.first
        start, stop, _ = rows.indices(len(self))
        return slice(self.first + start, self.first + stop)


class _Subset(Rows):
    def __init__(self, source: Rows, rows: Tensor) -> None:
        self.source = source
        self.numbers = rows
        self.shape = len(rows), source.shape[1]

    def take(self, rows: Selection) -> Tensor:
        return self.source.take(self.numbers[rows])

    def read(self, selections: Iterable[Selection]) -> Iterator[Tensor]:
        return self.source.read(self.numbers[rows] for rows in selections)


def as_rows(x: Tensor | Rows) -> Rows:
    return x if isinstance(x, Rows) else TensorRows(x)
