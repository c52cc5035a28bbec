"""Shortest paths for sixteen sources at a time. A node is queued whenever one of its lengths falls."""

import numpy as np
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.compiling import array, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import WIDE, cell, lanes_at_most, minimum, store, wide_load


def shorten_paths(lengths: Tensor, edges: SparseRows) -> None:
    count = -(-lengths.shape[1] // WIDE)
    in_parallel(_shorten, count, 20 * count * len(edges.values), lengths.numpy(), *map(array, edges))


@kernel
def _shorten(
    start: int, stop: int, lengths: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> None:
    n = len(lengths)
    known = np.zeros((n, WIDE), np.float32)
    queue = np.empty(n, np.int32)
    is_waiting = np.zeros(n, np.bool_)
    for first in range(start * WIDE, stop * WIDE, WIDE):
        width = min(WIDE, lengths.shape[1] - first)
        head = 0
        tail = 0
        waiting = 0
        for node in range(n):
            for lane in range(WIDE):
                known[node, lane] = lengths[node, first + min(lane, width - 1)]
            if lanes_at_most(wide_load(known, node * WIDE), 3e38):
                queue[tail] = node
                is_waiting[node] = True
                tail = (tail + 1) % n
                waiting = waiting + 1
        while waiting:
            node = queue[head]
            is_waiting[node] = False
            head = head + 1 if head + 1 < n else 0
            waiting = waiting - 1
            own = wide_load(known, node * WIDE)
            for edge in range(starts[node], starts[node + 1]):
                other = cell(columns, edge)
                before = wide_load(known, other * WIDE)
                offer = own + cell(values, edge)
                if lanes_at_most(before, offer) != 2**WIDE - 1:
                    store(known, other * WIDE, minimum(before, offer))
                    if not is_waiting[other]:
                        queue[tail] = other
                        is_waiting[other] = True
                        waiting = waiting + 1
                        tail = tail + 1 if tail + 1 < n else 0
        for node in range(n):
            for lane in range(width):
                lengths[node, first + lane] = known[node, lane]
