"""Letting Ctrl-C through while a library routine, which never looks for it, is at work."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import torch
from torch import Tensor

QUICK_CELLS = 2**22  # factorising or sorting fewer takes about a second at most


def interruptible[R](routine: Callable[..., R]) -> Callable[..., R]:
    """On a large CPU tensor, the routine runs in a thread and the caller waits where signals reach it.

    An abandoned routine runs on until it ends, so it must write to nothing but its result.
    """

    def call(first: Tensor, *args: Any, **kwargs: Any) -> R:
        if not first.is_cpu or first.numel() < QUICK_CELLS:
            return routine(first, *args, **kwargs)
        outcome: Future[R] = Future()
        threads = torch.get_num_threads()

        def work() -> None:
            try:
                torch.set_num_threads(threads)  # each thread has its own setting
                outcome.set_result(routine(first, *args, **kwargs))
            except BaseException as error:
                outcome.set_exception(error)

        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        while worker.is_alive():
            worker.join(0.1)  # on Windows, a wait without a timeout ignores Ctrl-C
        return outcome.result()

    return call
