"""The totals of the runs in one pass over the pairs of one map."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.runtime.compiling import array, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import cell

SHARE = 2**19  # pairs with totals of their own, so that the result does not depend on the threads
MOST_SHARES = 16


def run_totals(
    lengths: Tensor, longest: Tensor, firsts: Tensor, spans: Tensor, weights: Tensor | None, count: int
) -> tuple[Tensor, Tensor]:
    runs = np.empty(lengths.shape, np.int16)
    totals = np.zeros((min(MOST_SHARES, 2 * -(-len(firsts) // (2 * SHARE))), count, 3))
    pairs = (
        array(lengths[0]),
        array(firsts),
        array(spans),
        array(lengths[0, :0] if weights is None else weights),
    )
    in_parallel(_total, len(totals), 2 * len(firsts), *pairs, array(longest)[0], runs[0], totals)
    return torch.from_numpy(runs), torch.from_numpy(totals.sum(0).T[:, None])


@kernel
def _total(
    start: int,
    stop: int,
    lengths: np.ndarray,
    firsts: np.ndarray,
    spans: np.ndarray,
    weights: np.ndarray,
    longest: float,
    runs: np.ndarray,
    totals: np.ndarray,
) -> None:
    for share in range(start, stop):
        own = totals[share]
        pairs = range(share * len(runs) // len(totals), (share + 1) * len(runs) // len(totals))
        for i in pairs:
            ahead = cell(spans, i) * np.float32(cell(lengths, i) / longest) if len(spans) else np.float32(0)
            runs[np.uint64(i)] = cell(firsts, i) + ahead
        for i in pairs:
            run, length = np.uint64(cell(runs, i)), np.float64(cell(lengths, i))
            weight = np.float64(cell(weights, i)) if len(weights) else 1.0
            own[run, 0] += weight
            own[run, 1] += weight * length
            own[run, 2] += weight * length * length


def look_up(runs: Tensor, heights: Tensor, out: Tensor) -> Tensor:
    in_parallel(_look_up, out.numel(), out.numel() / 2, array(runs[0]), array(heights[0]), out[0].numpy())
    return out


@kernel
def _look_up(start: int, stop: int, runs: np.ndarray, heights: np.ndarray, out: np.ndarray) -> None:
    for i in range(start, stop):
        out[np.uint64(i)] = cell(heights, cell(runs, i))
