"""What the Triton kernels share. Only the modules that end in _cuda import this."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

# For a kernel that branches on a sum of products. With fused multiply-adds each thread would round that sum
# in its own way, and the threads would take different branches.
SAME_SUM_IN_ALL_THREADS = {"enable_fp_fusion": False}


def launched(function: Callable[..., None]) -> Any:
    """`triton.jit` with one binary for all sizes and alignments, so that one trial vouches for it."""
    parameters = inspect.signature(function).parameters
    free = [name for name, parameter in parameters.items() if parameter.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=free, do_not_specialize_on_alignment=free)


@triton.jit
def root(x: tl.tensor) -> tl.tensor:
    """Correctly rounded, as compiled float32 roots and quotients are not. Ties between pairs depend on it."""
    return tl.sqrt_rn(x) if x.dtype == tl.float32 else tl.sqrt(x)


@triton.jit
def quotient(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.div_rn(a, b) if a.dtype == tl.float32 else a / b
