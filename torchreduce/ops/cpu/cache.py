"""Keeping compiled kernels on disk. The cache only saves time, so no fault in it may stop a fit."""

import contextlib
import functools
import hashlib
import re
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache

_ROOT = Path(__file__).parents[3]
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


def keep_on_disk(compiled: Any) -> Any:
    """numba notices changes in a kernel's own file alone, so all that the file imports joins its key."""
    function = compiled.py_func
    function.__qualname__ += f"_{source_digest(function.__module__)}"
    with contextlib.suppress(RuntimeError, OSError):  # there is nowhere to write
        compiled._cache = _ForgivingCache(function)
    return compiled


@functools.cache
def source_digest(module: str) -> str:
    """Of a module of ours, and of those that it imports, however indirectly."""
    sources, waiting = {}, [module]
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
