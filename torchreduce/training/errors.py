"""Telling the user what went wrong in one line."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

from hydra.errors import HydraException, InstantiationException
from omegaconf.errors import OmegaConfBaseException

EXPECTED = (ValueError, OSError, MemoryError, HydraException, OmegaConfBaseException)


class Stopped(BaseException):
    """A signal ended the fit, after what it had done was saved."""

    def __init__(self, signal_number: int, folder: str) -> None:
        super().__init__(signal_number, folder)
        self.signal_number = signal_number
        self.folder = folder


def one_line(error: BaseException) -> str:
    if isinstance(error, InstantiationException) and isinstance(error.__cause__, ValueError | TypeError):
        error = error.__cause__
    text = str(error).split("Config search path")[0].split("    full_key")[0].split("See https")[0]
    text = " ".join(text.split()) or type(error).__name__
    return text if isinstance(error, EXPECTED) else f"{type(error).__name__}: {text}"


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    """Exit with a message in place of a traceback, unless TORCHREDUCE_TRACEBACK is set."""
    try:
        yield
    except Stopped as stop:
        name = signal.Signals(stop.signal_number).name
        print(f"Stopped by {name}. Continue with resume={stop.folder}", file=sys.stderr)
        sys.exit(128 + stop.signal_number)
    except KeyboardInterrupt:
        # Ending by the signal skips seconds of torch's teardown, and stops a shell's loop too.
        sys.stdout.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    except Exception as error:
        if os.environ.get("TORCHREDUCE_TRACEBACK"):
            raise
        hint = "" if isinstance(error, EXPECTED) else " (TORCHREDUCE_TRACEBACK=1 shows where)"
        sys.exit(f"error: {one_line(error)}{hint}")
