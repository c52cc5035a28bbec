"""Many small non-negative quadratic problems at once, by accelerated projected gradients."""

import torch
from torch import Tensor

from torchreduce.runtime.dispatch import operation


@operation(cpu=2**14)
def nonnegative_descent(start: Tensor, linear: Tensor, gram: Tensor, steps: int, tolerance: float) -> Tensor:
    """Lower wᵀGw / 2 - bᵀw over w ≥ 0, for each row w of `start` and b of `linear`, (batch, n, k).

    `gram` has no negative entry. It is (batch, k, k), or (batch, n, k, k) with a matrix for each row.
    A row stops when a step moves it by at most `tolerance` of its size, whatever the others do.
    """
    gram = gram[:, None] if gram.ndim == 3 else gram
    rates = step_sizes(gram)
    w = ahead = start
    age, moving = torch.zeros_like(w[..., :1]), torch.ones_like(w[..., :1], dtype=torch.bool)
    for step in range(steps):
        pulled = ahead @ gram[:, 0] if gram.shape[1] == 1 else (gram * ahead[..., None, :]).sum(-1)
        new = torch.addcmul(ahead, rates, linear - pulled).clamp_min_(0)
        correction, move = new - ahead, new - w
        # Nesterov's momentum, dropped whenever it has overshot.
        age = (age + 1) * ((correction * move).sum(-1, keepdim=True) >= 0)
        w, ahead = new.where(moving, w), torch.addcmul(new, age / (age + 3), move)
        if tolerance:
            moving &= correction.norm(dim=-1, keepdim=True) > tolerance * new.norm(dim=-1, keepdim=True)
            if step % 8 == 7 and not moving.any():
                break
    return w


def step_sizes(gram: Tensor) -> Tensor:
    """Safe steps for each variable: row sums bound a non-negative matrix, in any units of the variables."""
    sizes = gram.diagonal(dim1=-2, dim2=-1).sqrt()
    bounds = sizes * (gram / sizes.where(sizes > 0, 1)[..., None, :]).sum(-1)
    return 1 / bounds.where(bounds > 0, torch.inf)
