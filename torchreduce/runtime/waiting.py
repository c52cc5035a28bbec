"""Showing, on a terminal or in a notebook, that a call which has turned out slow is still at work."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

PATIENCE, SECONDS_BETWEEN_DRAWINGS = 3.0, 0.5


class Wait:
    """A line that appears after `PATIENCE` seconds. A thread draws it, since one step can take minutes."""

    def __init__(self, title: str) -> None:
        self.title, self.started, self.over = title, time.monotonic(), threading.Event()
        self.counter: Any = None  # has `done` and `total`, once the job counts its steps

    def draw_until_over(self, stream: Any) -> None:
        if self.over.wait(PATIENCE):
            return
        with ignoring_closed_output(), tqdm(file=stream, leave=False, bar_format="{desc}") as line:
            while True:
                line.set_description_str(self._text())
                if self.over.wait(SECONDS_BETWEEN_DRAWINGS):
                    return

    def _text(self) -> str:
        seconds, counter = time.monotonic() - self.started, self.counter
        if counter is None or not counter.done:
            return f"{self.title}: {tqdm.format_interval(seconds)}"
        return tqdm.format_meter(counter.done, counter.total, seconds, 79, self.title, unit="step")


_outermost: list[Wait] = []


def current_wait() -> Wait | None:
    return _outermost[0] if _outermost and threading.current_thread() is threading.main_thread() else None


@contextlib.contextmanager
def shown_if_slow(title: str, is_wanted: bool = True) -> Iterator[None]:
    """A context or a decorator. Calls within it show nothing of their own, and its line is erased after."""
    if _outermost or threading.current_thread() is not threading.main_thread():
        yield
        return
    with contextlib.ExitStack() as cleanup:
        _outermost.append(wait := Wait(title))
        cleanup.callback(_outermost.clear)
        if is_wanted and is_interactive(sys.stdout):
            drawer = threading.Thread(target=wait.draw_until_over, args=[sys.stdout], daemon=True)
            drawer.start()
            cleanup.callback(drawer.join)
            cleanup.callback(wait.over.set)
        yield


def ignoring_closed_output() -> contextlib.suppress:
    return contextlib.suppress(OSError, ValueError)


def is_interactive(stream: Any) -> bool:
    in_notebook = hasattr(getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)(), "kernel")
    with ignoring_closed_output():
        return stream is not None and (in_notebook or stream.isatty())
    return False
