"""A group of processes, and a share of a fit's work among them."""

import atexit
import contextlib
import datetime
import functools
import gc
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torchreduce.runtime.devices import CPU
from torchreduce.runtime.shard import Shard

STEP_TIMEOUT = datetime.timedelta(minutes=30)  # for the sums within a fit
PATIENT_TIMEOUT = datetime.timedelta(days=14)


class GroupShard(Shard):
    """A share among the processes of `torch.distributed`."""

    def __init__(self, patient_group: Any) -> None:
        self.patient_group = patient_group
        self.rank, self.world = dist.get_rank(), dist.get_world_size()
        # NCCL takes only tensors on this process's GPU, and a fit keeps some on the host.
        self.device = (
            torch.device("cuda", torch.cuda.current_device()) if dist.get_backend() == "nccl" else CPU
        )

    def sum(self, part: Tensor) -> Tensor:
        return self._reduce(part, dist.ReduceOp.SUM)

    def max(self, part: Tensor) -> Tensor:
        return self._reduce(part, dist.ReduceOp.MAX)

    def gather(self, part: Tensor, n: int) -> Tensor:
        whole = part.new_empty(n, *part.shape[1:], device=self.device)
        whole[self.share(n)] = part
        shares = whole.tensor_split(self.edges(n)[1:-1])
        # Unlike all_gather, broadcasts take shares of unequal size and copy nothing.
        requests = [
            dist.broadcast(rows, rank, async_op=True) for rank, rows in enumerate(shares) if rows.numel()
        ]
        for request in requests:
            assert request
            request.wait()
        return whole.to(part.device)

    def each(self, part: Tensor) -> Iterator[Tensor]:
        lengths = torch.zeros(self.world, dtype=torch.int64, device=self.device)
        lengths[self.rank] = len(part)
        for rank, length in enumerate(self.sum(lengths).tolist()):
            rows = (
                part.contiguous().to(self.device)
                if rank == self.rank
                else part.new_empty(length, *part.shape[1:], device=self.device)
            )
            if rows.numel():
                dist.broadcast(rows, rank)
            yield rows.to(part.device)

    def wait_for_all(self) -> None:
        dist.barrier(self.patient_group)

    def from_first(self, value: Any) -> Any:
        self.wait_for_all()
        box = [value]
        dist.broadcast_object_list(box, group=self.patient_group)
        return box[0]

    def to_first(self, value: Any) -> list[Any]:
        values = [None] * self.world if self.rank == 0 else None
        dist.gather_object(value, values, group=self.patient_group)
        return values or []

    def agreed(self, tensor: Tensor) -> Tensor:
        shared = tensor.to(self.device, copy=True).contiguous()
        dist.broadcast(shared, 0)
        return shared.to(tensor.device)

    def _reduce(self, part: Tensor, how: Any) -> Tensor:
        whole = part.to(self.device, copy=True).contiguous()
        dist.all_reduce(whole, how)
        return whole.to(part.device)


def join_group(backend: str, meeting: Path | None, rank: int, world: int) -> GroupShard:
    """The processes find each other through the file `meeting`, or else through MASTER_ADDR."""
    if not dist.is_initialized():  # the jobs of a sweep share one group
        # Not by a file:// address, whose escapes torch does not undo.
        store = None if meeting is None else dist.FileStore(str(meeting), world)
        with _yielding_threads() if backend == "gloo" else contextlib.nullcontext():
            dist.init_process_group(backend, timeout=STEP_TIMEOUT, world_size=world, rank=rank, store=store)
        atexit.register(_leave_group)
    return GroupShard(_patient_group(dist.group.WORLD))


@functools.lru_cache(maxsize=1)
def _patient_group(_: Any) -> Any:
    """For long waits. Unlike NCCL, gloo notices at once when a process has died."""
    return dist.new_group(timeout=PATIENT_TIMEOUT, backend="gloo")


def _leave_group() -> None:
    """A thread of gloo's that is still at work when Python shuts down aborts the process."""
    _patient_group.cache_clear()
    if dist.is_initialized() and dist.get_backend() == "gloo":  # NCCL could wait for a process that failed
        dist.destroy_process_group()
    gc.collect()


@contextlib.contextmanager
def _yielding_threads() -> Iterator[None]:
    """Threads that start in here do not push others off a core when they wake.

    With every core busy, gloo's would otherwise displace the holder of a lock and then spin on it for
    a whole time slice, which adds about 2 ms to each sum.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            with contextlib.suppress(OSError):  # a sandbox may forbid it
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
