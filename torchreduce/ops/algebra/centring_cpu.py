"""Column sums in one pass over the data."""

import numpy as np
from torch import Tensor

from torchreduce.runtime.compiling import array, kernel
from torchreduce.runtime.threads import in_parallel

SHARES = 16


def column_summary(x: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
    sums, squares = origin.new_zeros(2, SHARES, len(origin))
    in_parallel(_summarise, SHARES, x.numel(), array(x), array(origin), array(sums), array(squares))
    return sums.sum(0), squares.sum(0)


@kernel
def _summarise(
    start: int, stop: int, x: np.ndarray, origin: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> None:
    for share in range(start, stop):
        own_sums, own_squares = sums[share], squares[share]
        for row in x[share * len(x) // SHARES : (share + 1) * len(x) // SHARES]:
            for j in range(len(row)):
                offset = row[j] - origin[j]
                own_sums[j] += offset
                own_squares[j] += offset * offset
