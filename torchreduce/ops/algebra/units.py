"""Exact changes of unit, which keep squares inside the range of float32."""

import torch
from torch import Tensor


def power_of_two_unit(magnitude: Tensor) -> Tensor:
    """The float64 power of two just above each magnitude; 1 for 0. Dividing by it rounds nothing."""
    return torch.exp2(torch.frexp(magnitude.double()).exponent.double())


def distance_unit(x: Tensor) -> float:
    """The power of two just above the widest range of a column."""
    return float(power_of_two_unit((x.amax(0).double() - x.amin(0).double()).max()))
