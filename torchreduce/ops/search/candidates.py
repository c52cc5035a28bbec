"""The two passes of a GPU's neighbour search: rough products that sieve the rows, and exact measures.

Queries come in blocks of `SIDE`, all from one part. Rough distances are measured from a block's first query,
so that their error is a share of the distances nearby, whatever the data's offset.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchreduce.runtime.dispatch import example_rows, operation

SIDE = 64
# Tensor cores keep 10 bits of each factor, which can move a square by 2⁻⁹ of the two rows' own squares.
SLACK = 2**-8
NO_ROW = 0x7F80_0000_7FFF_FFFF  # the key of an empty place: infinity, and the last index


class Route(NamedTuple):
    """The rows by part, and each block's way through the parts."""

    order: Tensor  # int32: the rows' numbers, a part at a time
    starts: Tensor  # of each part in `order`, and its end
    visits: Tensor  # (blocks, parts), int32: nearest first
    borders: Tensor  # (blocks, parts, SIDE), float32: no row of the part is nearer to the query than this
    selves: Tensor  # (blocks, SIDE), int32: the row that each query is, or -1


def _collect_example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    """Of small whole numbers, which every precision multiplies exactly."""
    x, numbers = example_rows(like, 300).mul(4).floor(), torch.arange(300, device=like.device)
    visits = torch.tensor([[0, 1, 2], [2, 1, 0]], dtype=torch.int32, device=like.device)
    borders = (visits == 1)[..., None].expand(2, 3, SIDE).float().contiguous()
    selves = numbers[: 2 * SIDE].int().view(2, SIDE)
    route = Route((numbers * 7 % 300).int(), numbers.new_tensor([0, 70, 99, 300]), visits, borders, selves)
    limits = (selves % 8 + 1.0) * like.shape[-1] / 2
    progress = torch.zeros_like(visits[:, :2]).contiguous()
    return (
        x[: 2 * SIDE].unflatten(0, (2, SIDE)),
        x,
        route,
        numbers[:2],
        progress,
        limits,
        limits * 0,
        2 * SIDE,
    )


@operation(cpu=None, cuda=_collect_example)
def collect(
    queries: Tensor,
    x: Tensor,
    route: Route,
    blocks: Tensor,
    progress: Tensor,
    limits: Tensor,
    radii: Tensor,
    room: int,
) -> tuple[Tensor, Tensor]:
    """For each of `blocks`: the next rows that may be within its queries' squared `limits`; and its progress.

    `progress` has a visit and a place in that part. A block skips each part whose borders are beyond all its
    `radii`, and stops when another `SIDE` rows might overfill the `room` of a query. Empty places hold -1.
    """
    found = route.order.new_full((len(blocks), SIDE, room), -1)
    reached, starts = progress.tolist(), route.starts.tolist()
    for slot, block in enumerate(blocks.tolist()):
        (visit, place), counts = reached[slot], blocks.new_zeros(SIDE)
        visits, in_reach = route.visits[block].tolist(), (route.borders[block] <= radii[slot]).any(1).tolist()
        while visit < len(visits) and counts.max() <= room - SIDE:
            part = visits[visit]
            if not in_reach[part] or starts[part] + place >= starts[part + 1]:
                visit, place = visit + 1, 0
                continue
            rows = route.order[starts[part] + place : starts[part + 1]]
            hits = least_squares(queries[block], x[rows]) < limits[slot, :, None]
            who, which = (hits & (rows != route.selves[block, :, None])).nonzero().T
            places = (
                counts[who]
                + torch.arange(len(who), device=x.device)
                - torch.searchsorted(who.contiguous(), who.contiguous())
            )
            filling = which[places >= room - SIDE]
            taken = SIDE * (1 + (int(filling.min()) if len(filling) else len(rows) - 1) // SIDE)
            who, which, places = (part[which < taken] for part in (who, which, places))
            found[slot, who, places] = rows[which]
            counts, place = counts + who.bincount(minlength=SIDE), place + taken
        reached[slot] = [visit, place]
    return found, route.order.new_tensor(reached)


def least_squares(queries: Tensor, rows: Tensor) -> Tensor:
    """What the squared distances are at least."""
    a, b = ((part - queries[0]).float() for part in (queries, rows))
    sizes = (a.square().sum(1, keepdim=True) + b.square().sum(1)) * (1 - SLACK)
    return (sizes - 2 * rough_products(a, b)).clamp_min_(0)


def rough_products(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.T


def _keys_example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    queries, x, *_rest = _collect_example(like)
    found = torch.arange(2 * SIDE * SIDE, dtype=torch.int32, device=like.device) * 7 % 301 - 1
    return queries, x, torch.arange(2, device=like.device), found.view(2, SIDE, SIDE)


@operation(cpu=None, cuda=_keys_example)
def exact_keys(queries: Tensor, x: Tensor, blocks: Tensor, found: Tensor) -> Tensor:
    """For each row found, its float32 square and its index as one int64, which sorts by both."""
    keys = torch.full_like(found, NO_ROW, dtype=torch.int64)
    for slot, block in enumerate(blocks.tolist()):
        who, place = (found[slot] >= 0).nonzero().T
        rows = found[slot, who, place]
        squares = (queries[block, who] - x[rows]).square_().sum(1).float()
        keys[slot, who, place] = squares.view(torch.int32).long() << 32 | rows
    return keys


def squares_in(keys: Tensor) -> Tensor:
    return (keys >> 32).int().view(torch.float32)
