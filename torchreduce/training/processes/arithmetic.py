"""Whether a job's processes round alike, as those on different kinds of node do not."""

import hashlib

import numpy as np
import torch

from torchreduce.runtime.shard import Shard


def round_alike(shard: Shard, device: torch.device) -> bool:
    own = _signature(device)
    return not shard.max(torch.tensor(int(shard.from_first(own) != own), device=device))


def _signature(device: torch.device) -> str:
    """A digest of the hardware, and of sums that each library's choice of instructions would change."""
    from numba.core.registry import cpu_target  # noqa: PLC0415  # slow to import

    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    target = cpu_target.target_context.codegen().magic_tuple()
    digest = hashlib.sha256(repr((hardware, target, torch.__version__, torch.get_num_threads())).encode())
    for dtype in (np.float32, np.float64):
        array = np.random.default_rng(0).random((67, 301), dtype)
        tensor = torch.from_numpy(array)
        for result in (array @ array.T, array.T @ array, np.exp(array), tensor.exp(), tensor.sum(1)):
            digest.update(np.asarray(result).tobytes())
        for part in torch.linalg.eigh(tensor @ tensor.T):
            digest.update(part.numpy().tobytes())
    return digest.hexdigest()
