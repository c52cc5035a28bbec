"""Newton's method a row at a time, on the row's own cells that are not zero, which stay in cache."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.methods.linear.factorisation.cells import Tile, mass_of
from torchreduce.methods.linear.factorisation.kl_rows import MOST_HALVINGS, MOST_STEPS, TOLERANCE
from torchreduce.methods.linear.factorisation.penalty import Penalty
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import LANES, load, store, total, zeros

MOST_SWEEPS = 200


def settle_rows(
    left: Tensor, right: Tensor, tile: Tile, penalty: Penalty, level: float, floor: float
) -> Tensor:
    x = tile.as_sparse()
    result = array(left[0].double()).copy()
    cells = array(x.crow_indices().long()), array(x.col_indices().int()), array(x.values().double())
    masses = array(mass_of(tile, right)[0].double().expand(result.shape))
    cost = (len(cells[2]) + 20 * len(result)) * left.shape[2] ** 2
    settings = float(penalty.l1), float(penalty.l2), level, floor**2
    in_parallel(_settle, len(result), cost, cells, array(right[0].double()), masses, settings, result)
    return torch.from_numpy(result).to(left.dtype)[None]


@kernel
def _settle(
    start: int,
    stop: int,
    cells: Any,
    right: np.ndarray,
    masses: np.ndarray,
    settings: Any,
    result: np.ndarray,
) -> None:
    starts, columns, values = cells
    l1, l2, level, least = settings
    k = right.shape[1]
    gram = np.empty((k, k))
    gradient = np.empty(k)
    move = np.empty(k)
    for row in range(start, stop):
        first = starts[row]
        count = starts[row + 1] - starts[row]
        w = result[row]
        mass = masses[row]
        room = np.zeros((k + 5, -(-count // LANES) * LANES))  # cells of zero fill the last vector
        x, predicted, change = room[k], room[k + 1], room[k + 2]
        for place in range(count):
            x[place] = values[first + place]
            for j in range(k):
                room[j, place] = right[columns[first + place], j]
        for _ in range(MOST_STEPS):
            _combine(room, w, least, predicted)
            _differentiate(room, gradient, gram)
            for j in range(k):
                gradient[j] += mass[j] + l1 + l2 * w[j]
                gram[j, j] += l2 + 1e-9 * mass[j] / level
            _best_move(gram, gradient, w, move)
            _combine(room, move, 0.0, change)
            share = _safe_share(x, predicted, change, w, move, mass, l1, l2)
            moved = 0.0
            size = 0.0
            for j in range(k):
                w[j] += share * move[j]
                moved = moved + (share * move[j]) ** 2
                size = size + w[j] ** 2
            if moved <= TOLERANCE**2 * size:
                break


@inline
def _combine(room: np.ndarray, weights: np.ndarray, constant: float, result: np.ndarray) -> None:
    for place in range(0, len(result), LANES):
        sums = zeros(room) + constant
        for j in range(len(weights)):
            sums += weights[j] * load(room, j * len(result) + place)
        store(result, place, sums)


@inline
def _differentiate(room: np.ndarray, gradient: np.ndarray, gram: np.ndarray) -> None:
    """Of -Σ x log(wh). `room` holds the rows of h, then x and wh."""
    k = len(gradient)
    width = room.shape[1]
    ratios, weighted = (k + 3) * width, (k + 4) * width
    for place in range(0, width, LANES):
        store(room, ratios + place, load(room, k * width + place) / load(room, (k + 1) * width + place))
    for i in range(k):
        gradient[i] = -_dot(room, ratios, i * width)
        for place in range(0, width, LANES):
            bends = load(room, ratios + place) / load(room, (k + 1) * width + place)
            store(room, weighted + place, bends * load(room, i * width + place))
        for j in range(i + 1):
            gram[i, j] = gram[j, i] = _dot(room, weighted, j * width)


@inline
def _dot(room: np.ndarray, first: int, second: int) -> float:
    sums = zeros(room)
    for place in range(0, room.shape[1], LANES):
        sums += load(room, first + place) * load(room, second + place)
    return total(sums)


@inline
def _best_move(gram: np.ndarray, gradient: np.ndarray, w: np.ndarray, move: np.ndarray) -> None:
    """Coordinate descent on the quadratic model. It stops short of zero, where the loss may be infinite."""
    move[:] = 0
    first_gain = 0.0
    for sweep in range(MOST_SWEEPS):
        gain = 0.0
        for j in range(len(w)):
            step = max(-w[j] - move[j], -gradient[j] / gram[j, j]) if gram[j, j] > 0 else -w[j] - move[j]
            if step:
                move[j] += step
                gain += step * step * gram[j, j]
                for i in range(len(w)):
                    gradient[i] += step * gram[j, i]
        first_gain = first_gain if sweep else gain
        if gain <= 1e-6 * first_gain:
            break
    for j in range(len(w)):
        move[j] = max(move[j], -0.99 * w[j])


@inline
def _safe_share(
    x: np.ndarray,
    predicted: np.ndarray,
    change: np.ndarray,
    w: np.ndarray,
    move: np.ndarray,
    mass: np.ndarray,
    l1: float,
    l2: float,
) -> float:
    """The move is halved until it does not raise the loss."""
    share = 1.0
    for _ in range(MOST_HALVINGS):
        rise = 0.0
        for j in range(len(w)):
            rise += share * move[j] * (mass[j] + l1 + l2 * (w[j] + share * move[j] / 2))
        for place in range(len(x)):
            u = share * change[place] / predicted[place]
            rise -= x[place] * (1e-12 + (u * (1 - u * (1 / 2 - u / 3)) if abs(u) < 1e-3 else math.log1p(u)))
        if not rise > 0:
            break
        share /= 2
    return share
