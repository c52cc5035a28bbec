"""How many pairs a stress is fitted to, which the size alone decides, and whether to store them."""

from typing import Any

import torch

from torchreduce.core.solver import Problem
from torchreduce.dissimilarities.spaces import MatrixSpace, Space
from torchreduce.methods.stress.pairs import block_height
from torchreduce.runtime.memory import fits, require_memory, room

MOST_FLOAT64_ROWS = 1000
FEWEST_OFFSETS = 128  # each row keeps at least twice this many partners


def working_type(problem: Problem) -> torch.dtype:
    """float32 where its speed matters and its digits suffice for the gaps between neighbours."""
    fine_detail = problem.learned["same_row_gap_"] < 1e-7
    return torch.float64 if len(problem.rows) <= MOST_FLOAT64_ROWS or fine_detail else torch.float32


def count_offsets(mds: Any, problem: Problem) -> int:
    n = problem.space.n
    if mds.max_pairs != "auto":
        count = max(FEWEST_OFFSETS, -(-mds.max_pairs // n))
    elif isinstance(problem.space, MatrixSpace) or "weights" in problem.side:
        count = n  # sampling could lose the few pairs that the user measured
    else:
        count = max(2 * FEWEST_OFFSETS, mds.objective.sampled_pairs // n)
    return min(count, n // 2)


def has_room_for_pairs(mds: Any, space: Space, problem: Problem, offset_count: int) -> bool:
    """Whether the dissimilarities can be stored. Refuses if there is no room to fit the map either way."""
    n = space.n
    device = problem.device
    size = space.dtype.itemsize
    fixed = 800 * n * mds.n_components  # the history of L-BFGS, and the kernel's sums
    if not isinstance(space, MatrixSpace):
        is_by_products = space.has_coordinates and offset_count == n // 2 and n <= space.rows.shape[1]
        fixed += (3 if is_by_products else 6) * size * space.rows.numel()  # scaled and reordered copies
    # Bytes for each offset: those that must be held, and those that could be measured afresh. Where the
    # CPU has kernels, a GPU holds torch's intermediates.
    held = n * (
        mds.objective.bytes_per_pair * (1 if device.type == "cpu" else 2)
        + 2 * size * ("weights" in problem.side)
    )
    measured = 1.1 * n * size
    if fits(fixed + offset_count * (held + measured / problem.shard.world), device, problem.shard):
        return True
    most = int((room(device) - fixed) // (held + measured))
    advice = "Use fewer rows" + (
        f", or set max_pairs={most * n} for a rougher map." if most >= FEWEST_OFFSETS else "."
    )
    needed = (
        fixed
        + offset_count * held
        + measured * (offset_count if held else min(offset_count, block_height(n)))
    )
    require_memory(needed, device, f"{type(mds).__name__} of {n:,} rows", advice)
    return bool(held)
