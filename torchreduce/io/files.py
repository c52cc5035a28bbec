"""Writing files whole or not at all, and reading them without running what they hold."""

import contextlib
import os
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which replaces `path` only once it is whole and on disk."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target.name}: there is no folder {target.parent}.")
    draft = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_tensors(content: Any, path: str | os.PathLike[str]) -> None:
    with atomic_path(path) as draft:
        try:
            with draft.open("wb") as file:
                torch.save(content, file)
        except (RuntimeError, OSError) as error:  # torch's writer hides the operating system's reason
            raise OSError(f"Cannot write {path}: {error.__context__ or error}") from error


def read_tensors(path: str | os.PathLike[str], kind: str) -> Any:
    """Tensors and plain data, on the CPU. No code in the file is run."""
    with Path(path).expanduser().open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():  # torch reads damaged tensors without a word
                raise zipfile.BadZipFile("checksum")
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged archive can fail in any way
            raise ValueError(
                f"{path} is not {kind}: it is truncated, damaged, or holds more than tensors and plain data."
            ) from error


def arrow_copy(data: bytes) -> pa.Buffer:
    """For Arrow's readers, whose threads abort the process if they hold a Python object as it exits."""
    buffer = pa.allocate_buffer(len(data))
    memoryview(buffer).cast("B")[:] = data
    return buffer
