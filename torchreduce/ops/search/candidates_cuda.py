"""A program owns its queries' lists, so there are no atomic adds. Only near rows are ever written."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchreduce.ops.search import candidates
from torchreduce.ops.search.candidates import Parts, Route
from torchreduce.runtime.gpu_kernels import launched

SIDE, SLACK, NO_ROW = map(tl.constexpr, (candidates.SIDE, candidates.SLACK, candidates.NO_ROW))
MEASURED = tl.constexpr(32)  # columns at once
PENDING = tl.constexpr(2**30)  # above any count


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
    found, progress = progress.new_full((len(blocks), candidates.SIDE, room), -1), progress.clone()
    tensors = (queries, *parts, *route, blocks, progress, limits, radii, found)
    width = queries.shape[2]
    # Wide float64 queries take half steps, or sm_80 runs out of registers.
    depth = width if width <= candidates.DEPTH else candidates.DEPTH * 4 // queries.element_size()
    sizes = len(parts.centres), room, width, depth
    _collect[(len(blocks),)](*tensors, *sizes, num_stages=2)  # more need too much shared memory
    return found, progress


def exact_keys(
    queries: Tensor, selves: Tensor, x: Tensor, order: Tensor, blocks: Tensor, found: Tensor
) -> Tensor:
    keys = torch.empty_like(found, dtype=torch.int64)
    room = found.shape[2]
    _measure[(len(blocks) * candidates.SIDE, room // candidates.SIDE)](
        queries, selves, x, order, blocks, found, keys, x.shape[1], room
    )
    return keys


@triton.jit
def _tile(
    table: tl.tensor, row: tl.tensor, column: int, width: tl.constexpr, depth: tl.constexpr
) -> tl.tensor:
    """Of a padded table, whose alignment allows the widest loads."""
    corner = tl.multiple_of(table + (row * width + column), 16)
    return tl.load(corner + (tl.arange(0, SIDE)[:, None] * width + tl.arange(0, depth)[None, :]))


@triton.jit
def _from_centre(
    queries: tl.tensor,
    block: tl.tensor,
    centre: tl.tensor,
    column: int,
    width: tl.constexpr,
    depth: tl.constexpr,
) -> tl.tensor:
    origin = tl.load(tl.multiple_of(centre + column, 16) + tl.arange(0, depth)[None, :])
    return (_tile(queries, block * SIDE, column, width, depth) - origin).to(tl.float32)


@triton.jit
def _append(
    found: tl.tensor, counts: tl.tensor, hits: tl.tensor, first: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The new counts and the greatest. Hits are rare, so each query's become the bits of one word."""
    halves = tl.sum(tl.reshape(tl.where(hits, 1 << (tl.arange(0, SIDE) % 32)[None, :], 0), (SIDE, 2, 32)), 2)
    words = tl.sum((halves.to(tl.int64) & 0xFFFFFFFF) << (32 * tl.arange(0, 2))[None, :], 1)
    fullest = tl.max(tl.where(words != 0, PENDING, counts))
    while fullest == PENDING:
        lowest = words & -words
        place = (lowest.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255) - 127  # its exponent
        tl.store(found + counts, first.to(tl.int32) + place, words != 0)
        counts += (words != 0).to(tl.int32)
        words ^= lowest
        fullest = tl.max(tl.where(words != 0, PENDING, counts))
    return counts, fullest


@launched
def _collect(
    queries: tl.tensor,
    starts: tl.tensor,
    centres: tl.tensor,
    offsets: tl.tensor,
    row_squares: tl.tensor,
    visits: tl.tensor,
    query_squares: tl.tensor,
    lower_bounds: tl.tensor,
    blocks: tl.tensor,
    progress: tl.tensor,
    limits: tl.tensor,
    radii: tl.tensor,
    found: tl.tensor,
    parts: int,
    room: int,
    width: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    slot = tl.program_id(0).to(tl.int64)
    lanes = tl.arange(0, SIDE)
    block = tl.load(blocks + slot)
    visit = tl.load(progress + 2 * slot)
    place = tl.load(progress + 2 * slot + 1)
    limit, radius = tl.load(limits + slot * SIDE + lanes), tl.load(radii + slot * SIDE + lanes)
    lists = found + (slot * SIDE + lanes) * room
    counts = tl.zeros((SIDE,), tl.int32)
    fullest = 0
    while (visit < parts) & (fullest <= room - SIDE):
        part = tl.load(visits + block * parts + visit).to(tl.int64)
        start = tl.load(starts + part)
        end = tl.load(starts + part + 1)
        at = (block * parts + part) * SIDE + lanes
        if tl.max((tl.load(lower_bounds + at) <= radius).to(tl.int32)) > 0:
            centre = centres + part * width
            if width == depth:
                whole = _from_centre(queries, block, centre, 0, width, depth)
            bars = (tl.load(query_squares + at) * (1 - SLACK) - limit) / 2
            while (start + place < end) & (fullest <= room - SIDE):
                first = start + place
                shares = (
                    tl.load(row_squares + first + lanes, first + lanes < end, float("inf")) * (1 - SLACK) / 2
                )
                products = tl.zeros((SIDE, SIDE), tl.float32)
                for column in range(0, width, depth):
                    # Keeping the first step of wide queries too would meet a fault in NVIDIA's assembler.
                    some = (
                        whole
                        if width == depth
                        else _from_centre(queries, block, centre, column, width, depth)
                    )
                    rows = _tile(offsets, first, column, width, depth)
                    products = tl.dot(some, tl.trans(rows), products)  # in TF32, on a card that has it
                counts, fullest = _append(lists, counts, products - shares[None, :] > bars[:, None], first)
                place += SIDE
        if fullest <= room - SIDE:
            visit += 1
            place *= 0
    tl.debug_barrier()  # every warp has read the old progress
    tl.store(progress + 2 * slot, visit)
    tl.store(progress + 2 * slot + 1, place)


@launched
def _measure(
    queries: tl.tensor,
    selves: tl.tensor,
    x: tl.tensor,
    order: tl.tensor,
    blocks: tl.tensor,
    found: tl.tensor,
    keys: tl.tensor,
    width: int,
    room: int,
) -> None:
    query = tl.program_id(0).to(tl.int64)
    asker = tl.load(blocks + query // SIDE) * SIDE + query % SIDE
    own = queries + asker * width
    at = query * room + tl.program_id(1) * SIDE + tl.arange(0, SIDE)
    places = tl.load(found + at)
    sums = tl.zeros((SIDE, MEASURED), x.dtype.element_ty)
    rows = tl.load(order + places, places >= 0, -1)
    rows = tl.where(rows == tl.load(selves + asker), -1, rows)
    for first in range(0, tl.where(tl.max(places) >= 0, width, 0), MEASURED):
        axis = first + tl.arange(0, MEASURED)[None, :]
        others = tl.load(x + rows[:, None] * width + axis, (rows >= 0)[:, None] & (axis < width), 0)
        gaps = others - tl.load(own + axis, axis < width, 0)
        sums += gaps * gaps
    bits = tl.sum(sums, 1).to(tl.float32).to(tl.int32, bitcast=True).to(tl.int64)
    tl.store(keys + at, tl.where(rows >= 0, bits << 32 | rows, NO_ROW))
