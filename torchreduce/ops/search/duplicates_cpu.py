"""Hashing rows in one pass."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.search.duplicates import MIXERS
from torchreduce.runtime.compiling import array, kernel
from torchreduce.runtime.threads import in_parallel

_INFINITY = int(np.float64(np.inf).view(np.int64))


def row_hashes(x: Tensor) -> Tensor:
    hashes = x.new_empty(len(x), dtype=torch.int64)
    in_parallel(_hash, len(x), x.numel(), array(x), array(hashes))
    return hashes


@kernel
def _hash(start: int, stop: int, x: np.ndarray, hashes: np.ndarray) -> None:
    values = np.empty(x.shape[1])
    words = values.view(np.int64)
    for row in range(start, stop):
        for column in range(len(values)):
            values[column] = x[row, column]
        total = 0
        for column in range(len(words)):
            size = words[column] & (2**63 - 1)
            bits = _INFINITY if size > _INFINITY else words[column] - (size == _INFINITY) if size else 0
            bits += (column + 1) * MIXERS[1]
            for mixer in MIXERS:
                bits = (bits ^ ((bits >> 32) & (2**32 - 1))) * mixer
            total += bits ^ (bits >> 31)
        hashes[row] = total
