"""Building sparse rows whose lengths are not known beforehand."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.threads import in_parallel


def counted_then_filled(
    task: Callable[..., None],
    rows: int,
    cost: float,
    *given: Any,
    types: tuple[Any, Any] = (np.int32, np.float32),
) -> SparseRows:
    """Run a kernel twice, on `given` and then the starts, columns and values of the result.

    With no room for the entries, it writes the count of row i to `starts[i + 1]`.
    """
    starts = np.zeros(rows + 1, np.int64)
    in_parallel(task, rows, cost, *given, starts, *(np.empty(0, kind) for kind in types))
    result = starts.cumsum(out=starts), *(np.empty(starts[-1], kind) for kind in types)
    in_parallel(task, rows if starts[-1] else 0, cost, *given, *result)
    return SparseRows(*map(torch.from_numpy, result))
