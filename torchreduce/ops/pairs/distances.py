"""Dissimilarities between rows of numbers, by a rule for each column.

Every column adds to a numerator and a denominator; a column that either row lacks (NaN) adds to
neither. The rules of one table are all `SQUARE`, all `ABSOLUTE`, or any mix of the others.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torchreduce.runtime.dispatch import example_rows, is_traced, operation
from torchreduce.runtime.tiles import LARGEST_TILE_CELLS, joined, row_tiles

SQUARE = 0  # √Σ (a - b)², with nothing missing
ABSOLUTE = 1  # Σ |a - b|, with nothing missing
INTERVAL = 2  # |a - b| over 1
CATEGORY = 3  # [a ≠ b] over 1, for whole-number codes
PRESENCE = 4  # |a - b| over max(a, b)
ABUNDANCE = 5  # |a - b| over a + b
KERNEL_PAIRS, KERNEL_TERMS = 2**14, 2**17  # terms are pairs times columns


def _mixed_example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    a, b = (example_rows(like, rows).mul(4).floor() for rows in (70, 67))
    rules = INTERVAL + torch.arange(like.shape[1], device=like.device) % 4
    return a.where(a < 3, torch.nan), b.where(b < 3, torch.nan), rules


def by_rules(a: Tensor, b: Tensor, rules: Tensor) -> Tensor:
    """The dissimilarities of rows that broadcast against each other.

    With a denominator of 0 the rows are at 0, unless they share no column at all: that gives NaN.
    """
    if rules[0] <= ABSOLUTE:
        return torch.linalg.vector_norm(a - b, 2 if rules[0] == SQUARE else 1, dim=-1)
    known = ~(a.isnan() | b.isnan())
    a, b = a.where(known, 0), b.where(known, 0)
    gaps = (a - b).abs()
    numerator = gaps.where(rules != CATEGORY, gaps.clamp_max(1)).sum(-1)
    sizes = torch.where(rules == PRESENCE, a.maximum(b), a + b)
    denominator = sizes.where(rules >= PRESENCE, known).sum(-1)
    return (numerator / denominator.where(denominator > 0, 1)).where(known.any(-1), torch.nan)


def _is_large(a: Tensor, b: Tensor, *_: Tensor) -> bool:
    return len(a) * b.numel() >= KERNEL_TERMS


@operation(
    cpu=lambda a, b: len(a) * b.numel() >= 8 * KERNEL_TERMS,
    cuda=lambda like, *_: (example_rows(like, 70), example_rows(like, 67)),
)
def euclidean(a: Tensor, b: Tensor) -> Tensor:
    """All distances, (len(a), len(b)), as exact for near rows as for far ones."""
    exact = functools.partial(torch.cdist, x2=b, compute_mode="donot_use_mm_for_euclid_dist")
    if a.is_cpu or not (a.requires_grad or b.requires_grad):
        return exact(a)
    # On a GPU the backward pass holds every difference of its rows at once.
    return torch.cat([exact(a[tile]) for tile in row_tiles(len(a), b.numel(), a.device, least=len(a))])


@operation(cpu=_is_large, cuda=_mixed_example)
def between(a: Tensor, b: Tensor, rules: Tensor) -> Tensor:
    """All dissimilarities, (len(a), len(b))."""
    if rules[0] == ABSOLUTE and not is_traced(a, b):
        return torch.cdist(a, b, 1)
    tiles = row_tiles(len(a), b.numel(), a.device)
    compare = by_rules
    if (a.requires_grad or b.requires_grad) and len(a) * b.numel() > LARGEST_TILE_CELLS:
        # Without a checkpoint, autograd would keep every difference for the backward pass.
        compare = functools.partial(checkpoint, by_rules, use_reentrant=False, preserve_rng_state=False)
    return joined((compare(a[tile, None], b, rules) for tile in tiles), len(a))


def _offsets_example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    x, _others, rules = _mixed_example(like)
    return x, torch.arange(1, 70, 9, device=like.device), rules


@operation(
    cpu=lambda x, offsets, _: _is_large(offsets, x) or len(x) * len(offsets) >= KERNEL_PAIRS,
    cuda=_offsets_example,
)
def at_offsets(x: Tensor, offsets: Tensor, rules: Tensor) -> Tensor:
    """Entry (s, i) is the dissimilarity of row i and row (i + offsets[s]) mod n."""
    result = x.new_empty(len(offsets), len(x))
    for tile in row_tiles(len(offsets), x.numel(), x.device):
        result[tile] = by_rules(x, partners(x, offsets[tile]), rules)
    return result


def partners(x: Tensor, offsets: Tensor) -> Tensor:
    """Entry (s, i) is row (i + offsets[s]) mod n."""
    twice = torch.cat([x, x]).flatten()
    return twice.unfold(0, x.numel(), x[0].numel())[offsets].view(len(offsets), *x.shape)
