"""One fit divided among processes of one thread each."""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from torchreduce.runtime.shard import ALONE
from torchreduce.training.processes.group import join_group


def seconds_with(world: int, model: Any, x: np.ndarray) -> float:
    """The second of two fits, so that the kernels are loaded."""
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(_fit, (world, model, x, Path(scratch)), world)
        return float((Path(scratch) / "seconds").read_text())


def _fit(rank: int, world: int, model: Any, x: np.ndarray, scratch: Path) -> None:
    torch.set_num_threads(1)
    if sys.platform == "linux":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    shard = join_group("gloo", scratch / "meeting", rank, world)
    for rows in (x[: len(x) // 10], x):
        dist.barrier()
        started = time.perf_counter()
        model.solve(model.check_input(rows, shard if world > 1 else ALONE))
    if rank == 0:
        (scratch / "seconds").write_text(str(time.perf_counter() - started))
    dist.destroy_process_group()
