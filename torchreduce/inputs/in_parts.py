"""Data that comes as `Rows`, and going through it a part at a time."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from torchreduce.inputs.objects import Named
from torchreduce.inputs.tables import like_input
from torchreduce.ops.rows import Rows
from torchreduce.runtime.naming import counting_from
from torchreduce.runtime.stages import pieces_of

PART_CELLS = 2**24  # enough to repay what a model sets up for each call, such as an index of its own rows


def rows_in(x: Any) -> Rows | None:
    values = x.values if isinstance(x, Named) else x
    return values if isinstance(values, Rows) else None


def is_on_disk(x: Any) -> bool:
    return (rows := rows_in(x)) is not None and rows.is_on_disk


def map_parts[R](
    function: Callable[[slice, Any], R], x: Any, share: slice = slice(None)
) -> Iterator[tuple[slice, R]]:
    """Each range of the rows in `share`, and the function of that range and of its rows in memory."""
    source = rows_in(x)
    assert source is not None
    start, stop, _ = share.indices(len(source))
    ranges = pieces_of(slice(start, stop), len(source), max(1, PART_CELLS // max(1, source.cells_per_row)))
    for rows, tile in zip(ranges, source.read(ranges), strict=True):
        values = like_input(tile, None)
        part = dataclasses.replace(x, values=values, index=x.index[rows]) if isinstance(x, Named) else values
        with counting_from(rows.start):
            result = function(rows, part)
        yield rows, result
