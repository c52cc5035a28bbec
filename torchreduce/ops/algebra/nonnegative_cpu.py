"""Projected gradients for a strip of rows at a time, which stay in the first cache for all their steps."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra.nonnegative import ROUND, plain_step
from torchreduce.ops.algebra.strips_cpu import four_sums
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.tiles import STRIP
from torchreduce.runtime.vectors import (
    DOUBLE,
    WIDE,
    any_at_most,
    double_load,
    if_positive,
    maximum,
    store,
    wide_load,
    wide_zeros,
)


def nonnegative_descent(start: Tensor, linear: Tensor, gram: Tensor, steps: int, tolerance: float) -> Tensor:
    batch, n, k = start.shape
    transition, rates = plain_step(gram)
    result = start.new_empty(start.shape)
    # The rows of the transition are taken in fours.
    transition = torch.nn.functional.pad(
        transition.where(transition.abs() > 1e-15, 0), (0, -k % 4, 0, -k % 4)
    )
    arguments = (
        array(start),
        array(linear),
        array(transition),
        array(rates),
        steps,
        tolerance**2,
        array(result),
    )
    in_parallel(_descend, batch * -(-n // STRIP), start.numel() * (1 + min(steps, 100) * k / 30), *arguments)
    return result


@kernel
def _descend(
    first: int,
    last: int,
    start: np.ndarray,
    linear: np.ndarray,
    transitions: np.ndarray,
    rates: np.ndarray,
    steps: int,
    squared_tolerance: float,
    result: np.ndarray,
) -> None:
    _, n, k = start.shape
    strips = -(-n // STRIP)
    padded = transitions.shape[1]
    state = np.zeros((6, padded, STRIP), start.dtype)
    w, ahead, new, push, kept, flags = state[0], state[1], state[2], state[3], state[4], state[5]
    for piece in range(first, last):
        problem = piece // strips
        top = piece % strips * STRIP
        for member in range(STRIP):
            row = min(top + member, n - 1)
            flags[0, member], flags[1, member] = 0, 1  # its momentum's age, and whether it still moves
            for j in range(k):
                w[j, member] = ahead[j, member] = start[problem, row, j]
                push[j, member] = rates[problem, j] * linear[problem, row, j]
        for step in range(1, steps + 1):
            _project(transitions[problem], ahead, push, new)
            moving = False
            for part in range(0, STRIP, WIDE):
                age = wide_load(flags, part) + 1
                if step % ROUND and step < steps:
                    moving = True
                else:
                    age, is_moving = _review(w, ahead, new, kept, flags, part, age, squared_tolerance)
                    moving |= is_moving
                store(flags, part, age)
                _advance(w, ahead, new, part, age / (age + 3))
            if not moving:
                break
        for member in range(min(STRIP, n - top)):
            for j in range(k):
                result[problem, top + member, j] = kept[j, member]


@inline
def _project(transition: np.ndarray, ahead: np.ndarray, push: np.ndarray, new: np.ndarray) -> None:
    """A plain projected step."""
    k = len(transition)
    for j in range(0, k, 4):
        for part in range(0, STRIP, DOUBLE):
            sums = four_sums(ahead, part, k, transition, j * k, 1, k, 3)
            for i in range(4):
                at = (j + i) * STRIP + part
                store(new, at, maximum(sums[i] + double_load(push, at), 0))


@inline
def _advance(w: np.ndarray, ahead: np.ndarray, new: np.ndarray, part: int, momentum: Any) -> None:
    """Accept the step and look ahead, for one vector of rows."""
    for at in range(part, w.size, STRIP):
        value = wide_load(new, at)
        store(ahead, at, value + momentum * (value - wide_load(w, at)))
        store(w, at, value)


@inline
def _review(
    w: np.ndarray,
    ahead: np.ndarray,
    new: np.ndarray,
    kept: np.ndarray,
    flags: np.ndarray,
    part: int,
    age: Any,
    squared_tolerance: float,
) -> Any:
    """Keep the result of the rows that were moving. Gives their new ages, and whether any still moves."""
    overshoot = corrections = sizes = wide_zeros(w)
    moving = wide_load(flags, STRIP + part)
    for at in range(part, w.size, STRIP):
        value = wide_load(new, at)
        correction = value - wide_load(ahead, at)
        overshoot -= correction * (value - wide_load(w, at))
        corrections, sizes = corrections + correction * correction, sizes + value * value
        store(kept, at, if_positive(moving, value) + if_positive(1 - moving, wide_load(kept, at)))
    moving = if_positive(corrections - squared_tolerance * sizes, moving) if squared_tolerance else moving
    store(flags, STRIP + part, moving)
    return age - if_positive(overshoot, age), any_at_most(1, moving)
