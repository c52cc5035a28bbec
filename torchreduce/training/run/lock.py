"""Keeping two runs out of one folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder and hold it. The lock is the operating system's, so it ends with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"Another run is using {folder}. Wait for it to end, or choose another run_dir."
        ) from None
    try:
        yield
    finally:
        lock.release()
