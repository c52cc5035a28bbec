"""L-BFGS directions, from a history that is one tensor and so can be checkpointed.

The variables are a matrix. Any dimensions before its two count separate searches.
"""

import torch
from torch import Tensor

MEMORY = 10


def no_history(gradient: Tensor) -> Tensor:
    """A history is (..., 2, steps, variables): the moves, and the changes that they made in the gradient.

    A step of zeros counts for nothing.
    """
    return gradient.new_zeros(*gradient.shape[:-2], 2, 0, gradient.shape[-2] * gradient.shape[-1])


def remember(history: Tensor, move: Tensor, change: Tensor) -> Tensor:
    latest = torch.stack([move, change], dim=-3).flatten(-2)
    is_sound = latest.prod(-2).sum(-1) > 0  # negative curvature would turn the direction uphill
    grown = torch.cat([history[..., 1 - MEMORY :, :], latest[..., None, :]], dim=-2)
    if is_sound.all():
        return grown
    padded = torch.nn.functional.pad(history, (0, 0, grown.shape[-2] - history.shape[-2], 0))
    return grown.where(is_sound[..., None, None, None], padded) if is_sound.any() else history


def search_direction(history: Tensor, gradient: Tensor, scale: Tensor, rescale: bool = True) -> Tensor:
    """Minus the estimated inverse Hessian times the gradient. `scale` is a first, diagonal estimate.

    This is the two-loop recursion, with each loop written as a triangular solve.
    """
    if history.shape[-2] == 0:
        return -scale * gradient
    moves, changes = history.unbind(-3)
    g, diagonal = (values.expand_as(gradient).flatten(-2)[..., None, :] for values in (gradient, scale))
    products = moves @ changes.mT
    own = products.diagonal(dim1=-2, dim2=-1)[..., None, :]
    own.masked_fill_(own == 0, 1)
    if rescale:
        diagonal = diagonal * (own[..., -1:] / (changes[..., -1:, :].square() @ diagonal.mT))
    first = torch.linalg.solve_triangular(products.mT, g @ moves.mT, upper=False, left=False)
    guess = diagonal * (g - first @ changes)
    second = torch.linalg.solve_triangular(products, own * first - guess @ changes.mT, upper=True, left=False)
    return -(guess + second @ moves).view_as(gradient)
