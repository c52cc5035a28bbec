"""Small products of a strip of rows, which is held with a lane for each row."""

from typing import Any

import numpy as np

from torchreduce.runtime.compiling import inline
from torchreduce.runtime.tiles import STRIP
from torchreduce.runtime.vectors import cell, double_load, double_zeros


@inline
def four_sums(
    strip: np.ndarray, part: int, count: int, factor: np.ndarray, at: int, down: int, across: int, last: int
) -> Any:
    """Four sums of the strip's first `count` lines, in `DOUBLE` lanes from `part` on.

    Sum i weighs line r by the factor's cell `at + r · down + min(i, last) · across`.
    """
    a = b = c = d = double_zeros(strip)
    second, third, fourth = min(1, last) * across, min(2, last) * across, min(3, last) * across
    for line in range(count):
        values = double_load(strip, line * STRIP + part)
        a, b = a + cell(factor, at) * values, b + cell(factor, at + second) * values
        c, d = c + cell(factor, at + third) * values, d + cell(factor, at + fourth) * values
        at += down
    return a, b, c, d
