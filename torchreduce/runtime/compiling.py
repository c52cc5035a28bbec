"""Compiling numba kernels, and keeping them on disk. No fault in that cache may stop a fit."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from torch import Tensor

from torchreduce.runtime.dispatch import KernelBuildError

_ROOT = Path(__file__).parents[2]
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
INLINED = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_IMPORT = re.compile(r"^from (torchreduce[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class _ForgivingCache(FunctionCache):
    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # a damaged file can fail in any way
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with contextlib.suppress(Exception):  # a full quota, most often
            super().save_overload(*arguments)


def kernel(function: Callable[..., Any]) -> Any:
    """A serial function that releases the GIL, compiled on first use."""
    compiled = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    # numba notices changes in a kernel's own file alone, so all that the file imports joins its key.
    function.__qualname__ += f"_{source_digest(function.__module__)}"
    with contextlib.suppress(RuntimeError, OSError):  # there is nowhere to write
        compiled._cache = _ForgivingCache(function)
    build = compiled.compile

    def build_or_say(signature: Any) -> Any:
        try:
            return build(signature)
        except Exception as error:  # numba's and LLVM's errors share no base
            raise KernelBuildError(str(error).strip().partition("\n")[0]) from error

    compiled.compile = build_or_say
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is compiled into the kernels that call it."""
    return numba.njit(**INLINED)(function)


def array(tensor: Tensor) -> np.ndarray:
    """The tensor as a C-ordered array, sharing its memory if it is contiguous."""
    return tensor.detach().contiguous().numpy()


@functools.cache
def source_digest(module: str) -> str:
    """Of a module of ours, and of those that it imports, however indirectly."""
    sources = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) not in sources:
            sources[name] = source = _source(name)
            for package, members in _IMPORT.findall(source):
                waiting += [package, *(f"{package}.{member}" for member in re.findall(r"\w+", members))]
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:8]


@functools.cache
def _source(module: str) -> str:
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""
