"""t-SNE's step: gradient descent with momentum and a gain for each coordinate."""

from typing import Any

import torch
from torch import Tensor

from torchreduce.runtime.dispatch import example_rows, for_large_maps, operation


def _example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    points, velocity, gains, step = example_rows(like, 4 * 70).view(4, 70, -1)
    return points, 8 * velocity - 4, gains, step - 0.5, 0.8, 2.0


@operation(cpu=for_large_maps(lambda points, *rest: max([len(points), *rest[5:]])), cuda=_example)
def momentum_step(
    points: Tensor, velocity: Tensor, gains: Tensor, step: Tensor, momentum: float, longest: float, n: int = 0
) -> None:
    """Update `points`, `velocity` and `gains` in place; `step` is minus the rate times the gradient.

    A gain grows while its coordinate keeps its direction. No point moves farther than `longest`.
    `n` counts the points of all processes, so that their number does not change the route or the rounding.
    """
    gains.copy_(torch.where(velocity * step > 0, gains + 0.2, gains * 0.8 + 0.01))
    velocity.mul_(momentum).addcmul_(gains, step)
    velocity.mul_((longest / velocity.norm(dim=1, keepdim=True)).clamp_max(1))
    points.add_(velocity)
