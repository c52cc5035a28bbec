"""Chooses between an operation's torch definition and the kernel for its device."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchreduce.exceptions import KernelFallbackWarning

# From an operation's arguments, makes small ones with their device and dtypes, and the first one's width.
Example = Callable[..., tuple[Any, ...]]
# The least cells of the first argument, or a test of all the arguments.
Threshold = int | Callable[..., bool]
# With fewer rows, a whole neighbour map by the definitions takes less time than loading its kernels.
_SMALL_MAP = 256


def for_large_maps(count_rows: Callable[..., int] = lambda first, *_: len(first)) -> Threshold:
    """The threshold of a graph method's operations. `count_rows` finds the map's size in the arguments."""
    return lambda *args, **kwargs: count_rows(*args, **kwargs) >= _SMALL_MAP


class KernelBuildError(RuntimeError):
    """numba could not compile a kernel for this machine."""


class Operation[**P, R]:
    """A torch definition whose kernels have its name in the modules beside it that end in _cpu and _cuda."""

    def __init__(
        self,
        definition: Callable[P, R],
        cpu: Threshold | None,
        cuda: Example | None,
        cuda_if: Callable[..., bool] | None = None,
    ) -> None:
        functools.update_wrapper(self, definition)
        self.definition = definition
        self.cpu_threshold = cpu
        self.example = cuda
        self.cuda_condition = cuda_if
        self._has_cpu_kernel = True
        self._tried: dict[tuple[Any, ...], Callable[P, R]] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        first = args[0]
        assert isinstance(first, Tensor)
        if first.is_cpu and self._suits_cpu_kernel(*args, **kwargs):
            return self.on_cpu(*args, **kwargs)
        if first.is_cuda and self.example and (self.cuda_condition is None or self.cuda_condition(*args)):
            with torch.cuda.device(first.device):  # Triton launches on the current device
                return self.trusted_cuda_kernel(*args)(*args, **kwargs)
        return self.definition(*args, **kwargs)

    def on_cpu(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """The CPU kernel, whatever the size. If it cannot be built, the definition."""
        if self._has_cpu_kernel:
            try:
                return self.cpu_kernel(*args, **kwargs)
            except (ImportError, KernelBuildError) as error:
                self._has_cpu_kernel = False
                warn_of_fallback("CPU", self.definition.__name__, error)
        return self.definition(*args, **kwargs)

    def _suits_cpu_kernel(self, *args: Any, **kwargs: Any) -> bool:
        if isinstance(self.cpu_threshold, int):
            return args[0].numel() >= self.cpu_threshold
        return self.cpu_threshold is not None and self.cpu_threshold(*args, **kwargs)

    @functools.cached_property
    def cpu_kernel(self) -> Callable[P, R]:
        return self._import("cpu")

    @functools.cached_property
    def cuda_kernel(self) -> Callable[P, R]:
        return self._import("cuda")

    def trusted_cuda_kernel(self, *args: Any) -> Callable[P, R]:
        """The Triton kernel if it passes one trial on arguments such as these, else the definition."""
        variant = (args[0].device, args[0].shape[-1], *(_types_of(a) for a in args if isinstance(a, Tensor)))
        if variant not in self._tried:
            self._tried[variant] = self._try_cuda_kernel(*args)
        return self._tried[variant]

    def _try_cuda_kernel(self, *args: Any) -> Callable[P, R]:
        def outcome(function: Callable[..., R]) -> list[Tensor]:
            assert self.example
            arguments = self.example(*args)
            result = function(*arguments)
            parts = arguments if result is None else result if isinstance(result, tuple) else [result]
            return [part for part in parts if isinstance(part, Tensor)]

        expected = outcome(self.definition)
        try:
            kernel = self.cuda_kernel
            for found, wanted in zip(outcome(kernel), expected, strict=True):
                slack = 1e-3 * float(wanted.nan_to_num(0, 0, 0).abs().max()) * wanted.is_floating_point()
                torch.testing.assert_close(found, wanted, rtol=0, atol=slack, equal_nan=True)
        except Exception as error:  # import, compiler, driver and comparison errors share no base
            warn_of_fallback("Triton", self.definition.__name__, error)
            return self.definition
        return kernel

    def _import(self, backend: str) -> Callable[P, R]:
        kernels = importlib.import_module(f"{self.definition.__module__}_{backend}")
        return getattr(kernels, self.definition.__name__)


def warn_of_fallback(kind: str, name: str, error: Exception) -> None:
    warnings.warn(
        f"The {kind} kernel for {name} cannot be used, so slower code runs instead. "
        f"{type(error).__name__}: {error}",
        KernelFallbackWarning,
        stacklevel=5,
    )


def _types_of(argument: Tensor) -> Any:
    is_sparse = argument.layout == torch.sparse_csr
    return (argument.dtype, argument.col_indices().dtype) if is_sparse else argument.dtype


def operation[**P, R](
    *, cpu: Threshold | None = 0, cuda: Example | None = None, cuda_if: Callable[..., bool] | None = None
) -> Callable[[Callable[P, R]], Operation[P, R]]:
    """Declare a definition's kernels.

    `cpu` says when the CPU kernel runs, or is None if there is none. Small input stays with the
    definition, which compiles nothing.
    `cuda` makes the input that the Triton kernel is tried on, and `cuda_if` tests for its limits.
    """
    return lambda definition: Operation(definition, cpu, cuda, cuda_if)


def example_rows(like: Tensor, rows: int) -> Tensor:
    """Fixed random rows in [0, 1) with the device, dtype and width of `like`."""
    generator = torch.Generator().manual_seed(rows)
    return torch.rand(rows, like.shape[-1], generator=generator, device="cpu").to(like)


def is_traced(*tensors: Tensor | None) -> bool:
    """Whether autograd or a compiler is recording, which only a definition can serve."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return True
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
