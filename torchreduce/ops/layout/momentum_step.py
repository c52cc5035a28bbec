"""t-SNE's step: gradient descent with momentum and a gain for each coordinate."""

import torch
from torch import Tensor

from torchreduce.runtime.dispatch import SMALL_MAP, operation


@operation(cpu=lambda points, *_: len(points) >= SMALL_MAP)
def momentum_step(
    points: Tensor, velocity: Tensor, gains: Tensor, step: Tensor, momentum: float, longest: float
) -> None:
    """Update `points`, `velocity` and `gains` in place; `step` is minus the rate times the gradient.

    A gain grows while its coordinate keeps its direction. No point moves farther than `longest`.
    """
    gains.copy_(torch.where(velocity * step > 0, gains + 0.2, gains * 0.8 + 0.01))
    velocity.mul_(momentum).addcmul_(gains, step)
    velocity.mul_((longest / velocity.norm(dim=1, keepdim=True)).clamp_max(1))
    points.add_(velocity)
