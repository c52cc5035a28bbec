"""t-SNE's step, in one launch."""

import triton
import triton.language as tl
from torch import Tensor

from torchreduce.runtime.gpu_kernels import launched

BLOCK = 128


def momentum_step(
    points: Tensor, velocity: Tensor, gains: Tensor, step: Tensor, momentum: float, longest: float, _: int = 0
) -> None:
    n, width = points.shape
    tensors = (points, velocity, gains, step.contiguous())
    axes = triton.next_power_of_2(width)
    _move[(triton.cdiv(n, BLOCK),)](*tensors, float(momentum), float(longest), n, width, axes, BLOCK)


@launched
def _move(
    points: tl.tensor,
    velocities: tl.tensor,
    gains: tl.tensor,
    steps: tl.tensor,
    momentum: float,
    longest: float,
    n: int,
    width: tl.constexpr,
    axes: tl.constexpr,
    block: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)[:, None]
    axis = tl.arange(0, axes)[None, :]
    at = i * width + axis
    real = (i < n) & (axis < width)
    velocity = tl.load(velocities + at, real, 0)
    gain = tl.load(gains + at, real, 0)
    step = tl.load(steps + at, real, 0)
    gain = tl.where(velocity * step > 0, gain + 0.2, gain * 0.8 + 0.01)
    velocity = momentum * velocity + gain * step
    length = tl.sqrt(tl.sum(velocity * velocity, 1))[:, None]
    velocity = tl.where(length > longest, velocity * (longest / tl.maximum(length, longest)), velocity)
    tl.store(gains + at, gain, real)
    tl.store(velocities + at, velocity, real)
    tl.store(points + at, tl.load(points + at, real, 0) + velocity, real)
