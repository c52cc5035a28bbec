"""Ranks by counting, with each row in cache."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.runtime.compiling import array, kernel
from torchreduce.runtime.threads import in_parallel


def ranks_in_rows(values: Tensor, chosen: Tensor) -> Tensor:
    ranks = np.empty(chosen.shape, np.int64)
    in_parallel(
        _count, len(values), values.numel() * chosen.shape[1] / 8, array(values), array(chosen), ranks
    )
    return torch.from_numpy(ranks)


@kernel
def _count(start: int, stop: int, values: np.ndarray, chosen: np.ndarray, ranks: np.ndarray) -> None:
    for i in range(start, stop):
        for j in range(chosen.shape[1]):
            own = values[i, chosen[i, j]]
            earlier = values[i, : chosen[i, j]]
            later = values[i, chosen[i, j] :]
            rank = 1
            for column in range(len(earlier)):
                rank += earlier[column] <= own
            for column in range(len(later)):
                rank += later[column] < own
            ranks[i, j] = rank
