"""A program owns its queries' lists, so there are no atomic adds. Only near rows are ever written."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchreduce.ops.search import candidates
from torchreduce.ops.search.candidates import Route
from torchreduce.runtime.gpu_kernels import launched

SIDE, SLACK, NO_ROW = map(tl.constexpr, (candidates.SIDE, candidates.SLACK, candidates.NO_ROW))
DEPTH = tl.constexpr(32)  # columns that are read at once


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
    found, progress = route.order.new_full((len(blocks), candidates.SIDE, room), -1), progress.clone()
    tensors = queries, x, *route, blocks, progress, limits, radii, found
    _collect[(len(blocks),)](*tensors, x.shape[1], route.visits.shape[1], room, num_warps=8)
    return found, progress


def exact_keys(queries: Tensor, x: Tensor, blocks: Tensor, found: Tensor) -> Tensor:
    keys, room = torch.empty_like(found, dtype=torch.int64), found.shape[2]
    _measure[(len(blocks) * candidates.SIDE, room // candidates.SIDE)](
        queries, x, blocks, found, keys, x.shape[1], room
    )
    return keys


@triton.jit
def _least_squares(queries: tl.tensor, x: tl.tensor, rows: tl.tensor, width: int) -> tl.tensor:
    products, own = tl.zeros((SIDE, SIDE), tl.float32), tl.arange(0, SIDE).to(tl.int64)
    down, across = tl.zeros((SIDE,), tl.float32), tl.zeros((SIDE,), tl.float32)
    for first in range(0, width, DEPTH):
        axis = first + tl.arange(0, DEPTH)[None, :]
        origin = tl.load(queries + axis, axis < width, 0)
        a = (tl.load(queries + own[:, None] * width + axis, axis < width, 0) - origin).to(tl.float32)
        b = (tl.load(x + rows.to(tl.int64)[:, None] * width + axis, axis < width, 0) - origin).to(tl.float32)
        products = tl.dot(a, tl.trans(b), products, input_precision="tf32")
        down += tl.sum(a * a, 1)
        across += tl.sum(b * b, 1)
    return tl.maximum((down[:, None] + across[None, :]) * (1 - SLACK) - 2 * products, 0)


@launched
def _collect(
    queries: tl.tensor,
    x: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    visits: tl.tensor,
    borders: tl.tensor,
    selves: tl.tensor,
    blocks: tl.tensor,
    progress: tl.tensor,
    limits: tl.tensor,
    radii: tl.tensor,
    found: tl.tensor,
    width: int,
    parts: int,
    room: int,
) -> None:
    slot, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, SIDE)
    block, visit, place = (
        tl.load(blocks + slot),
        tl.load(progress + 2 * slot),
        tl.load(progress + 2 * slot + 1),
    )
    limit, radius = tl.load(limits + slot * SIDE + lanes), tl.load(radii + slot * SIDE + lanes)
    own, counts, fullest = tl.load(selves + block * SIDE + lanes), tl.zeros((SIDE,), tl.int32), 0
    found += slot * SIDE * room
    while (visit < parts) & (fullest <= room - SIDE):
        part = tl.load(visits + block * parts + visit)
        first, end = tl.load(starts + part) + place, tl.load(starts + part + 1)
        border = tl.load(borders + (block * parts + part) * SIDE + lanes)
        if (first < end) & (tl.max((border <= radius).to(tl.int32)) > 0):
            rows = tl.load(order + first + lanes, first + lanes < end, 0)
            hits = _least_squares(queries + block * SIDE * width, x, rows, width) < limit[:, None]
            hits &= (first + lanes < end)[None, :] & (rows[None, :] != own[:, None])
            more = tl.sum(hits.to(tl.int32), 1)
            if tl.max(more) > 0:
                places = (lanes * room + counts - 1)[:, None] + tl.cumsum(hits.to(tl.int32), 1)
                tl.store(found + places, tl.broadcast_to(rows[None, :], (SIDE, SIDE)), hits)
                counts += more
                fullest = tl.max(counts)
            place += SIDE
        else:
            visit += 1
            place *= 0
    tl.debug_barrier()  # every warp has read the old progress
    tl.store(progress + 2 * slot, visit)
    tl.store(progress + 2 * slot + 1, place)


@launched
def _measure(
    queries: tl.tensor,
    x: tl.tensor,
    blocks: tl.tensor,
    found: tl.tensor,
    keys: tl.tensor,
    width: int,
    room: int,
) -> None:
    query = tl.program_id(0).to(tl.int64)
    own = queries + (tl.load(blocks + query // SIDE) * SIDE + query % SIDE) * width
    at = query * room + tl.program_id(1) * SIDE + tl.arange(0, SIDE)
    rows, sums = tl.load(found + at).to(tl.int64), tl.zeros((SIDE, DEPTH), x.dtype.element_ty)
    for first in range(0, tl.where(tl.max(rows) >= 0, width, 0), DEPTH):
        axis = first + tl.arange(0, DEPTH)[None, :]
        others = tl.load(x + rows[:, None] * width + axis, (rows >= 0)[:, None] & (axis < width), 0)
        gaps = others - tl.load(own + axis, axis < width, 0)
        sums += gaps * gaps
    bits = tl.sum(sums, 1).to(tl.float32).to(tl.int32, bitcast=True).to(tl.int64)
    tl.store(keys + at, tl.where(rows >= 0, bits << 32 | rows, NO_ROW))
