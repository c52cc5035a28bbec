"""Giving warnings, and holding some back without touching the filters that all threads share."""

import contextlib
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

_muted: ContextVar[tuple[type[Warning], ...]] = ContextVar("muted", default=())


def warn(message: str, category: type[Warning]) -> None:
    if not issubclass(category, _muted.get()):
        warnings.warn(message, category, stacklevel=2)


@contextlib.contextmanager
def muted(*categories: type[Warning]) -> Iterator[None]:
    token = _muted.set((*_muted.get(), *categories))
    try:
        yield
    finally:
        _muted.reset(token)
