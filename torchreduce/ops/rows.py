"""The rows of a table as a solver reads them: a tile or a chosen few at a time, wherever they are kept."""

import abc
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import is_sparse, parts_of, pick_rows, stored_values, take_rows
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.tiles import joined, row_tiles, tiles_of

Selection = slice | Tensor  # a range of rows, or their numbers


class Rows(abc.ABC):
    """A source defines `take`. Every tensor that it gives is dense or CSR, and is never written to."""

    shape: tuple[int, int]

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
        blocks = (block.to_dense() for block in self.blocks())
        if len(first := next(blocks)) == len(self):
            return first
        size = len(self) * self.shape[1] * first.element_size()
        require_memory(size, first.device, "Holding all the rows", "Pass fewer rows at a time.")
        return joined(itertools.chain([first], blocks), len(self))

    def blocks(self) -> Iterator[Tensor]:
        """All the rows in order, in the largest pieces that the source can give at no extra cost."""
        return self.tiles(self.cells_per_row)

    def subset(self, rows: Selection) -> "Rows":
        return _Subset(self, rows)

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

    def take(self, rows: Selection) -> Tensor:
        tile = self.source.take(rows)
        side = {name: values[rows].to(self.place) for name, values in self.side.items()}
        return self.function(tile.to(self.place), **side).to(tile.device)

    def blocks(self) -> Iterator[Tensor]:
        is_read_in_place = self.source.is_sparse and self.place.type == "cpu"
        cells = max(self.working_cells, 0 if is_read_in_place else self.source.cells_per_row)
        return self.read(row_tiles(len(self), cells, self.place, least=64))

    @property
    def device(self) -> torch.device:
        return self.source.device


class _Subset(Rows):
    def __init__(self, source: Rows, rows: Selection) -> None:
        self.source = source
        self.numbers = torch.arange(len(source), device=source.device)[rows]
        self.shape = len(self.numbers), source.shape[1]

    def take(self, rows: Selection) -> Tensor:
        return self.source.take(self.numbers[rows])

    def read(self, selections: Iterable[Selection]) -> Iterator[Tensor]:
        return self.source.read(self.numbers[rows] for rows in selections)


def as_rows(x: Tensor | Rows) -> Rows:
    return x if isinstance(x, Rows) else TensorRows(x)
