"""The penalty on a factor."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.ops.algebra.nonnegative import nonnegative_descent


class Penalty(NamedTuple):
    """l1 Σw + l2 Σw² / 2"""

    l1: float
    l2: float

    def __call__(self, factor: Tensor) -> Tensor:
        """For each row."""
        return (factor * (self.l1 + self.l2 / 2 * factor)).sum(-1)

    def descend(
        self, start: Tensor, linear: Tensor, gram: Tensor, steps: int, tolerance: float = 0.0
    ) -> Tensor:
        if not any(self):
            return nonnegative_descent(start, linear, gram, steps, tolerance)
        ridge = self.l2 * torch.eye(start.shape[-1], dtype=gram.dtype, device=gram.device)
        return nonnegative_descent(start, linear - self.l1, gram + ridge, steps, tolerance)
