"""Random numbers from a fit's own seed, the same on every device."""

import numpy as np
import torch
from torch import Tensor


class Draws:
    """A private stream of random numbers. Each `purpose` of one seed is a stream of its own."""

    def __init__(self, seed: int, *purpose: int) -> None:
        self.generator = np.random.default_rng([seed, *purpose])

    def normal(self, *shape: int, like: Tensor) -> Tensor:
        return torch.from_numpy(self.generator.standard_normal(shape)).to(like.device, like.dtype)

    def uniform(self, *shape: int, like: Tensor) -> Tensor:
        return torch.from_numpy(self.generator.random(shape)).to(like.device, like.dtype)

    def subset(self, n: int, size: int, device: torch.device) -> Tensor:
        """At most `size` distinct numbers below `n`, in random order."""
        return torch.from_numpy(self.generator.choice(n, min(n, size), replace=False)).to(device)
