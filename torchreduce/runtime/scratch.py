"""A folder of arrays that are too large for each process to have a copy. They are read by mapping them."""

import collections
import contextlib
import io
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, Protocol

import numpy as np
from torch import Tensor

from torchreduce.runtime.tiles import shared_tensor


class Watcher(Protocol):
    """Whoever hears the signals that ask a job to stop."""

    signal: int

    def stop(self, number: int) -> NoReturn: ...


class Scratch:
    """Each process writes its own ranges of rows. A range counts once it is marked, after it is on disk."""

    def __init__(self, folder: Path, watcher: Watcher | None = None, is_durable: bool = True) -> None:
        self.folder = folder
        self.watcher = watcher
        self.is_durable = is_durable  # whether a later attempt may use what this one leaves
        self._uses = collections.Counter[str]()
        self._maps = weakref.WeakSet[mmap.mmap]()

    @classmethod
    def temporary(cls) -> "Scratch":
        scratch = cls(Path(tempfile.mkdtemp(prefix="torchreduce-")), is_durable=False)
        weakref.finalize(scratch, shutil.rmtree, scratch.folder, ignore_errors=True)
        return scratch

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def numbered(self, name: str) -> str:
        """A name for each use of one stage, which is the same in every process and every attempt."""
        self._uses[name] += 1
        return f"{name}-{self._uses[name]}"

    def require_disk(self, needed: float, task: str) -> None:
        if needed > (free := shutil.disk_usage(self.folder).free):
            advice = "Choose a run_dir" if self.is_durable else "Set TMPDIR to a folder"
            raise ValueError(
                f"{task} needs about {needed / 1e9:.2f} GB of disk in {self.folder}, and {free / 1e9:.2f} GB "
                f"is free. {advice} with more room."
            )

    def bytes_held(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob("*.npy"))

    def write(
        self, name: str, tensors: Sequence[Tensor], first: int = 0, n: int | None = None, sync: bool = True
    ) -> None:
        """Each tensor as rows of its own array, from row `first` of `n`. By default it is the whole array."""
        for number, tensor in enumerate(tensors):
            values = tensor.detach().cpu().contiguous().numpy()
            header = io.BytesIO()
            facts = np.lib.format.header_data_from_array_1_0(values)
            np.lib.format.write_array_header_1_0(
                header, facts | {"shape": (n or len(values), *values.shape[1:])}
            )
            path = self._path(name, number)
            path.touch()
            with path.open("r+b") as file:
                file.write(header.getvalue())
                file.seek(first * values[:1].nbytes, os.SEEK_CUR)
                file.write(values.reshape(-1).view(np.uint8).data)
                if sync and self.is_durable:
                    file.flush()
                    os.fsync(file.fileno())

    def read(self, name: str) -> list[Tensor]:
        """They must never be written to."""
        tensors: list[Tensor] = []
        while (path := self._path(name, len(tensors))).exists():
            values = np.load(path, mmap_mode="r")
            self._maps.add(values.base)
            tensors.append(shared_tensor(values))
        return tensors

    def mark(self, name: str, rows: slice) -> None:
        (self.folder / f"{name}.{rows.start}-{rows.stop}.done").touch()

    def marked(self, name: str) -> list[slice]:
        ranges = (path.name.split(".")[1].split("-") for path in self.folder.glob(f"{name}.*.done"))
        return [slice(*ends) for ends in sorted((int(start), int(stop)) for start, stop in ranges)]

    def write_part(self, name: str, rows: slice, tensors: Sequence[Tensor]) -> None:
        """For arrays whose lengths are not that of the rows, as a sparse matrix's are not."""
        self.write(f"{name}.{rows.start}-{rows.stop}", tensors)
        self.mark(name, rows)

    def read_parts(self, name: str) -> list[tuple[slice, list[Tensor]]]:
        return [(rows, self.read(f"{name}.{rows.start}-{rows.stop}")) for rows in self.marked(name)]

    def discard(self, name: str) -> None:
        for path in self.folder.glob(f"{name}.*"):
            path.unlink()

    def let_go(self) -> None:
        """Let the system drop the pages that the last stage read. Any that are needed again come back."""
        for pages in list(self._maps):
            with contextlib.suppress(AttributeError):  # Windows takes no advice
                pages.madvise(mmap.MADV_DONTNEED)

    def _path(self, name: str, number: int) -> Path:
        return self.folder / f"{name}.{number}.npy"
