"""Projected gradients for 32 rows at a time, which stay in the first cache for all their steps."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra import nonnegative
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import LANES, any_at_most, cell, if_positive, load, maximum, store, zeros

PARTS = 4
STRIP = PARTS * LANES


def nonnegative_descent(start: Tensor, linear: Tensor, gram: Tensor, steps: int, tolerance: float) -> Tensor:
    if gram.ndim == 4:
        return nonnegative.nonnegative_descent.definition(start, linear, gram, steps, tolerance)
    batch, n, k = start.shape
    rates, result = nonnegative.step_sizes(gram), start.new_empty(start.shape)
    # A step is max(0, transition @ w + rates * b). Its rows are taken in twos.
    transition = torch.eye(k, dtype=gram.dtype, device=gram.device) - rates[..., None] * gram
    transition = torch.nn.functional.pad(transition.where(transition.abs() > 1e-15, 0), (0, k % 2, 0, k % 2))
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
    strips, padded = -(-n // STRIP), transitions.shape[1]
    state = np.zeros((5, padded, STRIP), start.dtype)
    w, ahead, new, push, flags = state[0], state[1], state[2], state[3], state[4]
    for piece in range(first, last):
        problem, top = piece // strips, piece % strips * STRIP
        for member in range(STRIP):
            row = min(top + member, n - 1)
            flags[0, member], flags[1, member] = 0, 1  # its momentum's age, and whether it still moves
            for j in range(k):
                w[j, member] = ahead[j, member] = start[problem, row, j]
                push[j, member] = rates[problem, j] * linear[problem, row, j]
        for _ in range(steps):
            for j in range(0, padded, 2):
                _project(transitions[problem], j, ahead, push, new)
            moving = False
            for part in range(0, STRIP, LANES):
                moving |= _advance(w, ahead, new, flags, part, squared_tolerance)
            if not moving:
                break
        for member in range(min(STRIP, n - top)):
            for j in range(k):
                result[problem, top + member, j] = w[j, member]


@inline
def _project(transition: np.ndarray, j: int, ahead: np.ndarray, push: np.ndarray, new: np.ndarray) -> None:
    """Variables j and j + 1 after a plain projected step."""
    k = len(transition)
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zeros(ahead)
    for i in range(k):
        a, b = cell(transition, j * k + i), cell(transition, (j + 1) * k + i)
        v0, v1 = load(ahead, i * STRIP), load(ahead, i * STRIP + LANES)
        v2, v3 = load(ahead, i * STRIP + 2 * LANES), load(ahead, i * STRIP + 3 * LANES)
        a0, a1, a2, a3 = a0 + a * v0, a1 + a * v1, a2 + a * v2, a3 + a * v3
        b0, b1, b2, b3 = b0 + b * v0, b1 + b * v1, b2 + b * v2, b3 + b * v3
    sums = (a0, a1, a2, a3, b0, b1, b2, b3)
    for part in range(2 * PARTS):
        at = j * STRIP + part * LANES
        store(new, at, maximum(sums[part] + load(push, at), 0))


@inline
def _advance(
    w: np.ndarray, ahead: np.ndarray, new: np.ndarray, flags: np.ndarray, part: int, squared_tolerance: float
) -> bool:
    """Accept the step and look ahead, for eight rows. Whether any of them still moves."""
    overshoot = corrections = sizes = zeros(w)
    for at in range(part, w.size, STRIP):
        value = load(new, at)
        correction = value - load(ahead, at)
        overshoot -= correction * (value - load(w, at))
        corrections, sizes = corrections + correction * correction, sizes + value * value
    age, moving = load(flags, part) + 1, load(flags, STRIP + part)
    age -= if_positive(overshoot, age)
    momentum, resting = age / (age + 3), 1 - moving
    for at in range(part, w.size, STRIP):
        value, before = load(new, at), load(w, at)
        store(ahead, at, value + momentum * (value - before))
        store(w, at, moving * value + resting * before)
    moving = if_positive(corrections - squared_tolerance * sizes, moving) if squared_tolerance else moving
    store(flags, part, age)
    store(flags, STRIP + part, moving)
    return any_at_most(1, moving)
