"""Choosing where to compute, for the library and the command line alike, and moving data there."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from torchreduce.exceptions import DeviceFallbackWarning
from torchreduce.runtime.memory import NoRoomOnGPU, require_memory
from torchreduce.runtime.warning import warn

CPU = torch.device("cpu")


def choose_device(
    wanted: str | torch.device, data: torch.device = CPU, index: int | None = None
) -> torch.device:
    """`auto` is the data's own GPU, else that of `index` or the current one if it works, else the CPU."""
    if wanted == "auto" and data.type == "cuda":
        return data
    asked = torch.device("cuda") if wanted == "auto" else torch.device(wanted)
    if asked.type == "cpu":
        return CPU
    count = torch.cuda.device_count()
    index = index if asked.index is None else asked.index
    fault = f"torch sees {count} CUDA devices" if (index or 0) >= count else _fault_of(index)
    if fault is None:
        return torch.device("cuda", torch.cuda.current_device() if index is None else index)
    if wanted != "auto":
        raise ValueError(
            f"The device '{wanted}' cannot be used: {fault}. Set the device, or the trainer, to auto or cpu."
        )
    if count:
        warn(f"The CPU does the work, since the GPU cannot be used: {fault}.", DeviceFallbackWarning)
    return CPU


@functools.cache
def _fault_of(index: int | None) -> str | None:
    """A card is counted even if its driver is too old or this torch has no kernels for it, so try one."""
    try:
        torch.ones(2, device="cuda" if index is None else f"cuda:{index}").sum().item()
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0].rstrip(".")
    return None


def on_best_device[R](
    work: Callable[[torch.device], R], wanted: str | torch.device, data: torch.device = CPU
) -> R:
    """`work` on the chosen device. Under `auto`, what is too large for the GPU begins again on the CPU."""
    device = choose_device(wanted, data)
    try:
        return work(device)
    except (NoRoomOnGPU, torch.OutOfMemoryError) as error:
        if wanted != "auto" or device == CPU:
            raise
        reason = str(error).partition(". ")[0].rstrip(".")
    warn(f"The CPU does the work, since the GPU has too little memory. {reason}.", DeviceFallbackWarning)
    return work(CPU)


def device_of(given: object) -> torch.device:
    return given.device if isinstance(given, Tensor) else CPU


def within_reach(x: Tensor) -> Tensor:
    """Other accelerators, such as Apple's, lack float64 and our kernels. Their data goes to the CPU."""
    return x if x.is_cpu or x.is_cuda else x.cpu()


def stored_bytes(x: Tensor) -> int:
    return x.nbytes if x.layout == torch.strided else x.values().nbytes + x.col_indices().nbytes


def moved(x: Tensor, device: torch.device) -> Tensor:
    """`x.to(device)`, once it is known to fit."""
    if x.device != device:
        require_memory(stored_bytes(x), device, "Holding the data", "Use fewer rows, or device='cpu'.")
    return x.to(device)


def sent(x: Tensor, device: torch.device) -> Tensor:
    """`x.to(device)` without waiting for a GPU to finish its work. That is safe only on the way there."""
    return x.to(device, non_blocking=device.type == "cuda" and x.is_cpu)


def fetched(*scalars: Tensor) -> list[float]:
    """Their values, for one wait."""
    if len({scalar.device for scalar in scalars}) > 1 or scalars[0].is_cpu:
        return list(map(float, scalars))
    return torch.stack(scalars).tolist()
