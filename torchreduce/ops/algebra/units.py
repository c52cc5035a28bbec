"""Exact changes of unit, which keep squares inside the range of float32."""

import torch
from torch import Tensor

from torchreduce.runtime.shard import ALONE, Shard


def power_of_two_unit(magnitude: Tensor) -> Tensor:
    """The float64 power of two just above each magnitude; 1 for 0. Dividing by it rounds nothing."""
    return torch.exp2(torch.frexp(magnitude.double()).exponent.double())


def distance_unit(x: Tensor, shard: Shard = ALONE) -> float:
    """The power of two just above the widest range of a column."""
    ends = x = x if len(x) < shard.world else x[shard.share(len(x))]
    if x.is_contiguous() and (fold := 1024 // x.shape[1]) and len(x) > 4 * fold:
        # torch is slow down narrow columns, so it is given many rows side by side.
        whole = len(x) // fold * fold
        folded = x[:whole].view(-1, fold * x.shape[1])
        ends = torch.cat([folded.amin(0).view(fold, -1), folded.amax(0).view(fold, -1), x[whole:]])
    highs, lows = shard.max(torch.stack([ends.amax(0), -ends.amin(0)])).double()
    return float(power_of_two_unit((highs + lows).max()))
