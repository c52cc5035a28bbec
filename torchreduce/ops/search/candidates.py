"""The two passes of a GPU's neighbour search: rough products that sieve the rows, and exact measures.

Queries come in blocks of `SIDE`, all from one part. Rough distances are measured from the centre of each
row's part, so that their error is a share of the distances nearby, whatever the data's offset.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchreduce.ops.algebra.products import squared_lengths
from torchreduce.runtime.dispatch import example_rows, operation
from torchreduce.runtime.tiles import tiles_of

SIDE = 64
DEPTH = 64  # columns that are read at once
# Tensor cores keep 10 bits of each factor, which can move a square by 2⁻⁹ of the two rows' own squares.
SLACK = 2**-8
NO_ROW = 0x7F80_0000_7FFF_FFFF  # the key of an empty place: infinity, and the last index


class Parts(NamedTuple):
    """The rows a part at a time. Tables are `padded`, and `SIDE` rows of zeros follow the last part."""

    starts: Tensor  # of each part, and its end
    centres: Tensor
    offsets: Tensor  # float32: each row less its centre
    squares: Tensor  # of the offsets' lengths

    @classmethod
    def of(cls, x: Tensor, order: Tensor, sizes: Tensor, centres: Tensor) -> "Parts":
        centres = padded(centres)
        cell_ids = torch.repeat_interleave(sizes, output_size=len(x))
        offsets = x.new_zeros(len(x) + SIDE, centres.shape[1], dtype=torch.float32)
        for tile in tiles_of(offsets[:-SIDE]):
            offsets[tile] = padded(x[order[tile]]).sub_(centres[cell_ids[tile]])
        return cls(pad(sizes.cumsum(0), (1, 0)), centres, offsets, squared_lengths(offsets))


class Route(NamedTuple):
    """Each block's way through the parts."""

    visits: Tensor  # (blocks, parts), int32: nearest first
    squares: Tensor  # (blocks, parts, SIDE), float32: from each query to the part's centre
    lower_bounds: Tensor  # likewise: no row of the part is nearer to the query than this


def padded_width(width: int) -> int:
    """A whole number of the steps in which tensor cores read a row."""
    step = 16 if width <= 16 else 32 if width <= 32 else DEPTH
    return -(-width // step) * step


def padded(rows: Tensor) -> Tensor:
    return pad(rows, (0, padded_width(rows.shape[-1]) - rows.shape[-1]))


def _collect_example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    """Of small whole numbers, which every precision multiplies exactly."""
    x = example_rows(like, 300).mul(4).floor()
    numbers = torch.arange(300, device=like.device)
    parts = Parts.of(x, numbers * 7 % 300, numbers.new_tensor([70, 29, 201]), x[-3:])
    queries = x[: 2 * SIDE].unflatten(0, (2, SIDE))
    visits = torch.tensor([[0, 1, 2], [2, 1, 0]], dtype=torch.int32, device=like.device)
    squares = (queries[:, None] - x[-3:, None]).square().sum(3).float()
    route = Route(visits, squares, (visits == 1)[..., None].expand(2, 3, SIDE).float().contiguous())
    limits = (numbers[: 2 * SIDE].view(2, SIDE) % 8 + 1.0).float() * like.shape[-1] / 2 + 2**-9
    return queries, parts, route, numbers[:2], visits.new_zeros(2, 2), limits, limits * 0, 2 * SIDE


@operation(cpu=None, cuda=_collect_example)
def collect(
    queries: Tensor,
    parts: Parts,
    route: Route,
    blocks: Tensor,
    progress: Tensor,
    limits: Tensor,
    radii: Tensor,
    room: int,
) -> tuple[Tensor, Tensor]:
    """For each of `blocks`: the next rows that may be within its queries' squared `limits`; and its progress.

    Queries are `padded`, and rows are given by their places in `parts`. `progress` has a visit and a place in
    that part. A block skips each part whose borders are beyond all its `radii`, and stops when another `SIDE`
    rows might overfill the `room` of a query. Empty places hold -1.
    """
    found = progress.new_full((len(blocks), SIDE, room), -1)
    reached = progress.tolist()
    starts = parts.starts.tolist()
    for slot, block in enumerate(blocks.tolist()):
        visit, place = reached[slot]
        counts = blocks.new_zeros(SIDE)
        visits = route.visits[block].tolist()
        in_reach = (route.lower_bounds[block] <= radii[slot]).any(1).tolist()
        while visit < len(visits) and counts.max() <= room - SIDE:
            part = visits[visit]
            rows = slice(starts[part] + place, starts[part + 1])
            if not in_reach[part] or rows.start >= rows.stop:
                visit = visit + 1
                place = 0
                continue
            products = rough_products((queries[block] - parts.centres[part]).float(), parts.offsets[rows])
            least = (route.squares[block, part, :, None] + parts.squares[rows]) * (1 - SLACK) - 2 * products
            who, which = (least < limits[slot, :, None]).nonzero().T
            places = (
                counts[who]
                + torch.arange(len(who), device=who.device)
                - torch.searchsorted(who.contiguous(), who.contiguous())
            )
            filling = which[places >= room - SIDE]
            taken = SIDE * (1 + (int(filling.min()) if len(filling) else least.shape[1] - 1) // SIDE)
            who, which, places = (part[which < taken] for part in (who, which, places))
            found[slot, who, places] = (rows.start + which).int()
            counts = counts + who.bincount(minlength=SIDE)
            place = place + taken
        reached[slot] = [visit, place]
    return found, progress.new_tensor(reached)


def has_kernels(x: Tensor) -> bool:
    """Whether both passes have kernels that work for these rows. Their definitions are far too slow."""
    with torch.cuda.device(x.device):
        tried = (collect, padded(x[:1])), (exact_keys, x[:1])
        return all(
            op.trusted_cuda_kernel(*op.example(like)) is not op.definition for op, like in tried if op.example
        )


def rough_products(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.T


def _keys_example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    x = example_rows(like, 300).mul(4).floor()
    numbers = torch.arange(2 * SIDE * SIDE, device=like.device)
    selves = numbers[: 2 * SIDE].view(2, SIDE)
    found = (numbers * 7 % 301 - 1).int().view(2, SIDE, SIDE)
    return x[selves], selves, x, numbers[:300].flip(0), numbers[:2], found


@operation(cpu=None, cuda=_keys_example)
def exact_keys(
    queries: Tensor, selves: Tensor, x: Tensor, order: Tensor, blocks: Tensor, found: Tensor
) -> Tensor:
    """For each row `order[found]`, its float32 square and its index as one int64, which sorts by both.

    `selves` has the row that each query is, which is left out, or -1.
    """
    keys = torch.full_like(found, NO_ROW, dtype=torch.int64)
    for slot, block in enumerate(blocks.tolist()):
        who, place = ((found[slot] >= 0) & (order[found[slot]] != selves[block, :, None])).nonzero().T
        rows = order[found[slot, who, place]]
        squares = (queries[block, who] - x[rows]).square_().sum(1).float()
        keys[slot, who, place] = squares.view(torch.int32).long() << 32 | rows
    return keys


def squares_in(keys: Tensor) -> Tensor:
    return (keys >> 32).int().view(torch.float32)
