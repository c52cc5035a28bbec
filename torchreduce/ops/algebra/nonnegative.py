"""Many small non-negative quadratic problems at once, by accelerated projected gradients."""

from typing import Any

import torch
from torch import Tensor

from torchreduce.runtime.dispatch import example_rows, operation

ROUND = 10  # steps between checks of each row's progress
WIDEST_GPU_ROW = 512  # bytes, up to which a program holds the whole matrix in registers


def _example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    factor = example_rows(like, 2 * like.shape[-1] + 3)[None] ** 4
    start, best = example_rows(like, 14).view(2, 1, 7, -1)
    return start, (best - 0.3) @ factor.mT @ factor, factor.mT @ factor, 4, 0.0


@operation(
    cpu=lambda start, _, gram, *__: (
        max(start.numel(), start[:1].numel() * start.shape[2]) >= 2**12 and gram.ndim == 3
    ),
    cuda=_example,
    cuda_if=lambda start, *_: start.shape[-1] * start.element_size() <= WIDEST_GPU_ROW,
)
def nonnegative_descent(start: Tensor, linear: Tensor, gram: Tensor, steps: int, tolerance: float) -> Tensor:
    """Lower wᵀGw / 2 - bᵀw over w ≥ 0, for each row w of `start` and b of `linear`, (batch, n, k).

    `gram` is symmetric, with no negative entry. It is (batch, k, k), or (batch, n, k, k) for each row.
    A row stops when a step moves it by at most `tolerance` of its size, whatever the others do.
    """
    transition, rates = plain_step(gram)
    push = linear * (rates[:, None] if gram.ndim == 3 else rates)
    result = w = ahead = start
    age, moving = start.new_zeros(1, 1, 1), start.new_ones((), dtype=torch.bool)
    counts = torch.arange(1, ROUND + 1, dtype=start.dtype, device=start.device).view(-1, 1, 1, 1)
    for first in range(0, steps, ROUND):
        for momentum in (2 - 3 / (age + counts + 3))[: steps - first].unbind():  # Nesterov's momentum
            before, probe = w, ahead
            if gram.ndim == 3:
                w = torch.baddbmm(push, ahead, transition.mT).relu_()
            else:
                w = (transition * ahead[..., None, :]).sum(-1).add_(push).relu_()
            ahead = torch.lerp(before, w, momentum)
        result = w.where(moving, result) if first else w
        if first + ROUND >= steps:
            break
        correction = w - probe
        # A correction that opposes the last move shows that the momentum has overshot.
        is_on_course = (correction * (w - before)).sum(-1, keepdim=True) >= 0
        age = (age + ROUND) * is_on_course
        ahead = ahead.where(is_on_course, w)
        if tolerance:
            moving = moving & (
                correction.norm(dim=-1, keepdim=True) > tolerance * w.norm(dim=-1, keepdim=True)
            )
            if not moving.any():
                break
    return result


def plain_step(gram: Tensor) -> tuple[Tensor, Tensor]:
    """T and r of the step max(0, Tw + rb). Row sums bound a non-negative matrix, in any units of w."""
    sizes = gram.diagonal(dim1=-2, dim2=-1).sqrt()
    bounds = sizes * (gram / sizes[..., None, :]).nan_to_num_(posinf=0).sum(-1)
    rates = bounds.reciprocal_().nan_to_num_(posinf=0)
    transition = -rates[..., None] * gram
    transition.diagonal(dim1=-2, dim2=-1).add_(1)
    return transition, rates
