"""Showing how far a long job has come: one bar on a terminal or in a notebook, and plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

from tqdm import tqdm

from torchreduce.runtime.waiting import current_wait, ignoring_closed_output, is_interactive

T = TypeVar("T")
SECONDS_BETWEEN_FIGURES = 1.0
SECONDS_BETWEEN_LINES = 30.0


class Progress:
    """A context. If its output is closed, as by `| head`, it falls silent and the job goes on."""

    def __init__(self, title: str, total: int | None, shown: bool = True, done: int = 0) -> None:
        self.title, self.total, self.shown, self.done = title, total, shown, done
        self.bar: Any = None
        self.started = self.reported = time.monotonic()

    def __enter__(self) -> Self:
        if wait := current_wait():
            wait.counter = wait.counter or self
            if self.shown:
                wait.over.set()
        with ignoring_closed_output():
            if self.shown and is_interactive(sys.stdout):
                self.bar = tqdm(
                    desc=self.title, total=self.total, initial=self.done, unit="step", file=sys.stdout
                )
        return self

    def __exit__(self, *_: Any) -> None:
        if self.bar is not None:
            with ignoring_closed_output():
                self.bar.close()

    def advance(self, figures: Callable[[], Mapping[str, float]] = dict, is_last: bool = False) -> None:
        """Count a step. `figures` is called only when they are about to be shown."""
        self.done += 1
        if not self.shown:
            return
        now, pause = time.monotonic(), SECONDS_BETWEEN_LINES if self.bar is None else SECONDS_BETWEEN_FIGURES
        text = None
        if is_last or now - self.reported >= pause:
            text, self.reported = ", ".join(f"{name} {value:.6g}" for name, value in figures().items()), now
        with ignoring_closed_output():
            if self.bar is not None:
                if text is not None:
                    self.bar.set_postfix_str(text, refresh=False)
                self.bar.update()
            elif text is not None:
                step = f"step {self.done}" + (f" of {self.total}" if self.total else "")
                print(
                    f"{self.title}: {step}, {now - self.started:.0f} s",
                    *filter(None, [text]),
                    sep="; ",
                    flush=True,
                )


def counted(items: Sequence[T]) -> Iterator[T]:
    """The items, as the steps of the call that the user is waiting for."""
    with Progress("", len(items), shown=False) as progress:
        for item in items:
            yield item
            progress.advance()
