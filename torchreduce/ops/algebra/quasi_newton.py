"""L-BFGS directions, from a history that is one tensor and so can be checkpointed.

The variables are a matrix. A dimension before its two counts separate searches.
"""

import torch
from torch import Tensor

MEMORY = 10


def no_history(gradient: Tensor) -> Tensor:
    """A history is (..., 2, steps, variables): the moves, and the changes that they made in the gradient.

    In a batch of searches, a step of zeros counts for nothing.
    """
    return gradient.new_zeros(*gradient.shape[:-2], 2, 0, gradient.shape[-2] * gradient.shape[-1])


def extended(history: Tensor, move: Tensor, change: Tensor) -> Tensor:
    """The product of the move and the change must be positive, or the next direction may lead uphill."""
    moves, changes = history[..., 1 - MEMORY :, :].unbind(-3)
    parts = moves, move.flatten(-2)[..., None, :], changes, change.flatten(-2)[..., None, :]
    return torch.cat(parts, dim=-2).unflatten(-2, (2, -1))


def remember(history: Tensor, move: Tensor, change: Tensor) -> Tensor:
    """Full histories of a batch, each `extended` if it may be."""
    is_sound = (move * change).sum((1, 2)) > 0
    grown = extended(history, move, change)
    return grown if is_sound.all() else grown.where(is_sound[:, None, None, None], history)


def search_direction(history: Tensor, gradient: Tensor, scale: Tensor, rescale: bool = True) -> Tensor:
    """Minus the estimated inverse Hessian times the gradient. `scale` is a first, diagonal estimate.

    This is the two-loop recursion, with each loop written as a triangular solve.
    """
    if history.shape[-2] == 0:
        return -scale * gradient
    moves, changes = history.unbind(-3)
    g, diagonal = (values.flatten(-2)[..., None, :] for values in (gradient, scale))
    products = moves @ changes.mT
    add_product = torch.addmm if gradient.ndim == 2 else torch.baddbmm
    own = products.diagonal(dim1=-2, dim2=-1)[..., None, :]
    if gradient.ndim > 2:
        own.masked_fill_(own == 0, 1)
    if rescale:
        diagonal = diagonal * (own[..., -1:] / (changes[..., -1:, :].square() @ diagonal.mT))
    first = torch.linalg.solve_triangular(products.mT, g @ moves.mT, upper=False, left=False)
    guess = add_product(g, first, changes, alpha=-1).mul_(diagonal)
    missed = add_product(own * first, guess, changes.mT, alpha=-1)
    second = torch.linalg.solve_triangular(products, missed, upper=True, left=False)
    return add_product(guess, second, moves, beta=-1, alpha=-1).view_as(gradient)
