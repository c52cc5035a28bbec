"""Showing that a long job is at work: one line on a terminal or in a notebook, and plain lines in a log."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tqdm import tqdm

PATIENCE = 3.0  # seconds before a line appears unasked
SECONDS_BETWEEN_DRAWINGS = 0.5
SECONDS_BETWEEN_LINES = 30.0


class Progress:
    """The count of a job's steps. If its output is closed, as by `| head`, the job goes on."""

    def __init__(self, title: str, is_asked: bool, total: int | None, done: int) -> None:
        self.title = title
        self.is_asked = is_asked
        self.total = total
        self.done = done
        self.figures = ""
        self.counter = self if total else None  # the outermost job, of this and those within it, that counts
        self.started = self.reported = time.monotonic()

    def advance(self, figures: Callable[[], Mapping[str, float]] = dict, is_last: bool = False) -> None:
        """Count a step. `figures` is called only when they are about to be shown."""
        self.done += 1
        self.report(lambda: ", ".join(f"{name} {value:.6g}" for name, value in figures().items()), is_last)

    def report(self, words: Callable[[], str], is_last: bool = False) -> None:
        if not self.is_asked:
            return
        is_drawn = is_interactive(sys.stdout)
        now = time.monotonic()
        if is_last or now - self.reported >= (
            SECONDS_BETWEEN_DRAWINGS if is_drawn else SECONDS_BETWEEN_LINES
        ):
            self.figures = words()
            self.reported = now
            if not is_drawn:
                step = f"step {self.done}" + (f" of {self.total}" if self.total else "")
                head = f"{self.title}: {f'{step}, ' * bool(self.done)}{now - self.started:.0f} s"
                with _ignoring_closed_output():
                    print("; ".join(filter(None, [head, self.figures])), flush=True)

    def draw_until(self, is_over: threading.Event, stream: Any) -> None:
        """For a thread of its own, since a step can take minutes. A line that nobody asked for is erased."""
        if not self.is_asked and is_over.wait(PATIENCE):
            return
        with _ignoring_closed_output(), tqdm(file=stream, leave=self.is_asked, bar_format="{desc}") as line:
            line.set_description_str(self._text())
            while not is_over.wait(SECONDS_BETWEEN_DRAWINGS):
                line.set_description_str(self._text())
            line.set_description_str(self._text(), refresh=False)

    def _text(self) -> str:
        seconds = time.monotonic() - self.started
        counter = self.counter
        if counter is None or not counter.done:
            return "; ".join(filter(None, [f"{self.title}: {tqdm.format_interval(seconds)}", self.figures]))
        width = None if counter.figures else 79
        return tqdm.format_meter(
            counter.done, counter.total, seconds, width, self.title, unit="step", postfix=counter.figures
        )


_outermost: list[Progress] = []


@contextlib.contextmanager
def showing_progress(
    title: str, shown: Any = "auto", total: int | None = None, done: int = 0
) -> Iterator[Progress]:
    """A context or a decorator. "auto" draws only once the job is slow. Nested jobs share one line."""
    progress = Progress(title, shown not in ("auto", False), total, done)
    is_main = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as cleanup:
        if is_main and _outermost:
            _outermost[0].counter = _outermost[0].counter or progress.counter
        elif is_main:
            _outermost.append(progress)
            cleanup.callback(_outermost.clear)
            if shown and is_interactive(sys.stdout):
                is_over = threading.Event()
                drawer = threading.Thread(target=progress.draw_until, args=[is_over, sys.stdout], daemon=True)
                drawer.start()
                cleanup.callback(drawer.join)
                cleanup.callback(is_over.set)
        yield progress


def note_progress(words: str) -> None:
    """Say how far a long step has come, on the line of the call that the user is waiting for."""
    for progress in _outermost:
        progress.figures = words
        progress.report(lambda: words)


def counted[T](items: Sequence[T]) -> Iterator[T]:
    """The items, as the steps of the call that the user is waiting for."""
    with showing_progress("", False, len(items)) as progress:
        for item in items:
            yield item
            progress.advance()


def is_interactive(stream: Any) -> bool:
    in_notebook = hasattr(getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)(), "kernel")
    with _ignoring_closed_output():
        return stream is not None and (in_notebook or stream.isatty())
    return False


def _ignoring_closed_output() -> contextlib.suppress:
    return contextlib.suppress(OSError, ValueError)
