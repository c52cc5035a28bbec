"""Stages of a fit that give a value for each row, and that the processes divide by rows.

In memory a stage is one call. With a scratch folder it goes a piece at a time, shows its progress, can be
stopped between pieces, and skips the pieces that an earlier attempt finished.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from torchreduce.runtime.progress import note_progress
from torchreduce.runtime.scratch import Scratch
from torchreduce.runtime.shard import Shard

Make = Callable[[slice], Sequence[Tensor]]  # the values of a range of the rows, whatever the other ranges are

PIECES, FEWEST_ROWS = 16, 2**16  # of a process's share


def with_temporary_scratch(shard: Shard) -> Shard:
    """Its folder goes when the first process has no more use for it."""
    if shard.rank > 0:
        return shard.with_scratch(Scratch(shard.from_first(None), is_durable=False))
    shard.from_first((scratch := Scratch.temporary()).folder)
    return shard.with_scratch(scratch)


def all_rows_of(stage: str, n: int, make: Make, shard: Shard, pieces: int = PIECES) -> list[Tensor]:
    """Every process's rows. Those from a scratch folder are on the host, and must never be written to."""
    if shard.scratch is None:
        return [shard.gather(part, n) for part in make(shard.share(n))]
    name = shard.scratch.numbered(stage)
    for rows, tensors in _made(stage, name, n, make, shard, pieces):
        shard.scratch.write(name, tensors, rows.start, n)
        shard.scratch.mark(name, rows)
    return shard.scratch.read(name)


def own_rows_of(stage: str, n: int, make: Make, shard: Shard, device: torch.device) -> list[Tensor]:
    """This process's rows, as tensors of its own."""
    if shard.scratch is None:
        return list(make(shard.share(n)))
    own = [whole[shard.share(n)].to(device, copy=True) for whole in all_rows_of(stage, n, make, shard)]
    shard.scratch.let_go()
    return own


def parts_of(stage: str, n: int, make: Make, shard: Shard, pieces: int) -> list[tuple[slice, list[Tensor]]]:
    """As `all_rows_of` with a scratch folder, for values that cannot be laid end to end."""
    assert shard.scratch
    name = shard.scratch.numbered(stage)
    for rows, tensors in _made(stage, name, n, make, shard, pieces):
        shard.scratch.write_part(name, rows, tensors)
    return shard.scratch.read_parts(name)


def pooled(name: str, n: int, own: Sequence[Tensor], shard: Shard) -> list[Tensor]:
    """Every process's rows, from each one's `own`, through the scratch folder. No later attempt uses them."""
    assert shard.scratch
    name = shard.scratch.numbered(name)
    shard.scratch.require_disk(shard.world * sum(part.nbytes for part in own), "The neighbour graph")
    shard.scratch.write(name, own, shard.share(n).start, n, sync=False)
    _meet(shard)
    return shard.scratch.read(name)


def pieces_of(rows: slice, count: int, least: int = FEWEST_ROWS) -> list[slice]:
    length = max(least, -(-(rows.stop - rows.start) // count))
    return [slice(first, min(first + length, rows.stop)) for first in range(rows.start, rows.stop, length)]


def _made(
    stage: str, name: str, n: int, make: Make, shard: Shard, pieces: int
) -> Iterator[tuple[slice, Sequence[Tensor]]]:
    scratch, own = shard.scratch, shard.share(n)
    assert scratch
    size = own.stop - own.start
    length = max(FEWEST_ROWS if pieces <= PIECES else 1, -(-size // pieces))
    waiting = [piece for gap in _gaps(own, scratch.marked(name)) for piece in pieces_of(gap, n, length)]
    left = sum(rows.stop - rows.start for rows in waiting)
    for rows in waiting:
        if scratch.watcher and scratch.watcher.signal:
            break
        note_progress(f"{stage}, {1 - left / size:.0%}")
        tensors = make(rows)
        row_bytes = sum(part.nbytes for part in tensors) / (rows.stop - rows.start)
        scratch.require_disk(row_bytes * left, f"The stage '{stage}'")
        yield rows, tensors
        left -= rows.stop - rows.start
        del tensors
    _meet(shard)


def _gaps(rows: slice, done: list[slice]) -> Iterator[slice]:
    first = rows.start
    for some in (*done, slice(rows.stop, rows.stop)):
        if first < min(some.start, rows.stop):
            yield slice(first, min(some.start, rows.stop))
        first = max(first, some.stop)


def _meet(shard: Shard) -> None:
    """Wait until all have written their rows. If any has had a signal, all stop here."""
    assert shard.scratch
    shard.wait_for_all()
    shard.scratch.let_go()
    watcher = shard.scratch.watcher
    if watcher and (number := int(shard.max(torch.tensor(watcher.signal, device="cpu")))):
        watcher.stop(number)
