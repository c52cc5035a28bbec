"""How much memory a computation may still take, so that it can be refused before it is killed."""

import contextlib
from pathlib import Path

import psutil
import torch

from torchreduce.runtime.shard import ALONE, Shard

UNCHECKED_BYTES = 2**26  # a smaller allocation is not worth the cost of asking for the free memory
WORKSPACE_BYTES = {"cpu": 2**27, "cuda": 2**29}
CGROUP_ROOT = Path("/sys/fs/cgroup")


class NoRoomOnGPU(ValueError):
    """The CPU may yet have room."""


def free_memory(device: torch.device) -> int:
    """Bytes left on the device. On the CPU, `ulimit` and a cluster's or container's cap count too."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    left = [psutil.virtual_memory().available]
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for resource, taken in ((psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_AS, used.vms)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                left.append(limit - taken)
        left += [limit - (used.rss - used.shared) for limit in _cgroup_limits()]
    return max(0, min(left))


def room(device: torch.device) -> float:
    """What an estimate may come to. Tiles, compiled kernels and gaps in the heap need the rest."""
    return max(0.0, 0.9 * free_memory(device) - WORKSPACE_BYTES[device.type])


def fits(needed: float, device: torch.device, shard: Shard = ALONE) -> bool:
    """Whether it fits in every process, so that all choose the same route."""
    if needed <= UNCHECKED_BYTES:
        return True
    return not shard.max(torch.tensor(float(needed > room(device)), device=device))


def require_memory(needed: float, device: torch.device, task: str, advice: str) -> None:
    if not fits(needed, device):
        raise (NoRoomOnGPU if device.type == "cuda" else ValueError)(
            f"{task} needs about {needed / 1e9:.2f} GB of memory on {device}, and "
            f"{room(device) / 1e9:.2f} GB would fit. {advice}"
        )


def _cgroup_limits() -> list[int]:
    limits = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, version 2
            for folder in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    limits.append(int((CGROUP_ROOT / controllers / folder / name).read_text()))
    return limits
