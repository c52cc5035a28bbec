"""The ratios of a dense tile, a strip of rows at a time, so that they never leave the first cache."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.methods.linear.factorisation.cells import STRIP, DenseTile
from torchreduce.methods.linear.factorisation.kl_ratios import TINY
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import (
    WIDE,
    cell,
    maximum,
    split_float,
    store,
    total,
    two_to_the,
    wide_load,
    wide_zeros,
)

DEPTH = 64  # columns at a time


def ratio_sums(
    left: Tensor, right: Tensor, tile: DenseTile, least: float, with_logs: bool
) -> tuple[Tensor, Tensor]:
    strips = array(tile.strips)
    gains = np.empty(left.shape, np.float32)
    logs = np.zeros((len(strips), len(left)))
    cost = len(left) * strips.size * (1 + left.shape[2] / 8) / 4
    in_parallel(_sum, logs.size, cost, strips, array(left), array(right), least, with_logs, gains, logs)
    return torch.from_numpy(gains), torch.from_numpy(logs.sum(0))


@kernel
def _sum(
    start: int,
    stop: int,
    strips: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    least: float,
    with_logs: bool,
    gains: np.ndarray,
    logs: np.ndarray,
) -> None:
    batch, n, k = left.shape
    p = right.shape[1]
    own = np.zeros((k, STRIP), np.float32)
    sums = np.empty((k + 3, STRIP), np.float32)
    ratios = np.empty((DEPTH, STRIP), np.float32)
    for piece in range(start, stop):
        strip = piece // batch
        member = piece % batch
        x = strips[strip]
        factor = right[member]
        top = strip * STRIP
        for row in range(min(STRIP, n - top)):
            for c in range(k):
                own[c, row] = left[member, top + row, c]
        sums[:] = 0
        for first in range(0, p, DEPTH):
            count = min(DEPTH, p - first)
            for j in range(0, count, 4):
                predicted = _products(own, k, factor, (first + j) * k, 1, k, count - j - 1)
                for part in range(2 * min(4, count - j)):
                    at = j * STRIP + part * WIDE
                    store(ratios, at, wide_load(x, first * STRIP + at) / maximum(predicted[part], least))
            for c in range(0, k, 4):
                more = _products(ratios, count, factor, first * k + c, k, 1, k - c - 1)
                for part in range(8):
                    store(
                        sums, c * STRIP + part * WIDE, wide_load(sums, c * STRIP + part * WIDE) + more[part]
                    )
            if with_logs:
                terms = wide_zeros(x)
                for at in range(0, count * STRIP, WIDE):
                    terms += wide_load(x, first * STRIP + at) * _log(wide_load(ratios, at) + TINY)
                logs[strip, member] += total(terms)
        for row in range(min(STRIP, n - top)):
            for c in range(k):
                gains[member, top + row, c] = sums[c, row]


@inline
def _products(
    rows: np.ndarray, count: int, factor: np.ndarray, at: int, down: int, across: int, last: int
) -> Any:
    """Four sums of `count` rows. Sum i weighs row r by cell `at + r · down + min(i, last) · across`."""
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = wide_zeros(rows)
    second, third, fourth = min(1, last) * across, min(2, last) * across, min(3, last) * across
    for row in range(count):
        low, high = wide_load(rows, row * STRIP), wide_load(rows, row * STRIP + WIDE)
        a, b = cell(factor, at), cell(factor, at + second)
        c, d = cell(factor, at + third), cell(factor, at + fourth)
        a0, a1 = a0 + a * low, a1 + a * high
        b0, b1 = b0 + b * low, b1 + b * high
        c0, c1 = c0 + c * low, c1 + c * high
        d0, d1 = d0 + d * low, d1 + d * high
        at += down
    return a0, a1, b0, b1, c0, c1, d0, d1


@inline
def _log(value: Any) -> Any:
    """With the value as m · 2ᵉ for m within √2 of 1, log m is 2 artanh((m - 1) / (m + 1))."""
    exponent = split_float(value * math.sqrt(2))[1]
    m = value * two_to_the(0 - exponent)
    s = (m - 1) / (m + 1)
    square = s * s
    return exponent * math.log(2) + s * (
        2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    )
