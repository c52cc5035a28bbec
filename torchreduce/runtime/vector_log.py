"""The logarithm of positive float32 lanes, for kernels."""

import math
from typing import Any

from torchreduce.runtime.compiling import inline
from torchreduce.runtime.vectors import split_float, two_to_the


@inline
def vector_log(value: Any) -> Any:
    """With the value as m · 2ᵉ for m within √2 of 1, log m is 2 artanh((m - 1) / (m + 1))."""
    exponent = split_float(value * math.sqrt(2))[1]
    m = value * two_to_the(0 - exponent)
    s = (m - 1) / (m + 1)
    square = s * s
    return exponent * math.log(2) + s * (
        2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    )
