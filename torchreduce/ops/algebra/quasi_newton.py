"""L-BFGS directions, from a history that is one tensor and so can be checkpointed."""

import torch
from torch import Tensor

MEMORY = 10


def no_history(gradient: Tensor) -> Tensor:
    """A history is (2, steps, variables): the moves, and the changes that they made in the gradient."""
    return gradient.new_zeros(2, 0, gradient.numel())


def remember(history: Tensor, move: Tensor, change: Tensor) -> Tensor:
    latest = torch.stack([move.flatten(), change.flatten()])
    if not latest[0] @ latest[1] > 0:  # negative curvature would turn the direction uphill
        return history
    return torch.cat([history[:, 1 - MEMORY :], latest[:, None]], dim=1)


def search_direction(history: Tensor, gradient: Tensor, scale: Tensor, rescale: bool = True) -> Tensor:
    """Minus the estimated inverse Hessian times the gradient. `scale` is a first, diagonal estimate.

    This is the two-loop recursion, with each loop written as a triangular solve.
    """
    if history.shape[1] == 0:
        return -scale * gradient
    (moves, changes), g, diagonal = history, gradient.flatten(), scale.expand_as(gradient).flatten()
    products = moves @ changes.T
    if rescale:
        diagonal = diagonal * (products[-1, -1] / (changes[-1].square() @ diagonal))
    first = torch.linalg.solve_triangular(products, (moves @ g)[:, None], upper=True)[:, 0]
    guess = diagonal * (g - first @ changes)
    shortfall = (products.diagonal() * first - changes @ guess)[:, None]
    second = torch.linalg.solve_triangular(products.T, shortfall, upper=False)[:, 0]
    return -(guess + second @ moves).view_as(gradient)
