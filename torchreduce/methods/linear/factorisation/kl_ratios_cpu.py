"""The ratios of a dense tile, a strip of rows at a time, so that they never leave the first cache."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.methods.linear.factorisation.cells import DenseTile
from torchreduce.methods.linear.factorisation.kl_ratios import TINY
from torchreduce.ops.algebra.strips_cpu import four_sums
from torchreduce.runtime.compiling import array, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.tiles import STRIP
from torchreduce.runtime.vector_log import vector_log
from torchreduce.runtime.vectors import (
    DOUBLE,
    WIDE,
    double_load,
    maximum,
    store,
    total,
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
            for part in range(0, STRIP, DOUBLE):
                for j in range(0, count, 4):
                    predicted = four_sums(own, part, k, factor, (first + j) * k, 1, k, count - j - 1)
                    for i in range(4):
                        if j + i < count:
                            at = (j + i) * STRIP + part
                            store(
                                ratios, at, double_load(x, first * STRIP + at) / maximum(predicted[i], least)
                            )
                for c in range(0, k, 4):
                    more = four_sums(ratios, part, count, factor, first * k + c, k, 1, k - c - 1)
                    for i in range(4):
                        at = (c + i) * STRIP + part
                        store(sums, at, double_load(sums, at) + more[i])
            if with_logs:
                terms = wide_zeros(x)
                for at in range(0, count * STRIP, WIDE):
                    terms += wide_load(x, first * STRIP + at) * vector_log(wide_load(ratios, at) + TINY)
                logs[strip, member] += total(terms)
        for row in range(min(STRIP, n - top)):
            for c in range(k):
                gains[member, top + row, c] = sums[c, row]
