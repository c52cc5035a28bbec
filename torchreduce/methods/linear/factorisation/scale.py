"""What an NMF measures before it starts: the size of the data's values, and its rank."""

import math

import torch
from torch import Tensor

from torchreduce.methods.linear.factorisation.cells import Cells
from torchreduce.ops.rows import Rows
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.shard import Shard

SPARE_PROBES = 4


def scale_of(x: Rows, shard: Shard) -> tuple[float, float]:
    """A unit in which products of the values are safe in float32, and their mean in that unit."""
    own = x.subset(shard.share(len(x)))
    total = sum(float(values.nansum(1).double().sum()) for values in own.stored_values())
    mean = (
        float(shard.sum(torch.tensor(total, dtype=torch.float64, device=x.device)))
        / (x.shape[0] * x.shape[1])
        or 1.0
    )
    unit = 1.0 if 1e-4 < mean < 1e6 else 2.0 ** math.frexp(mean)[1]
    return unit, mean / unit


def rank_of(x: Rows, asked: int, unit: float, seed: int, device: torch.device) -> int:
    """The rank, up to `asked`, from a random sketch in which no row or column is lost."""
    cells = Cells(x, 4 * x.shape[1], torch.float64, unit, device=device)
    if cells.has_missing:
        return asked
    like = torch.zeros(0, dtype=torch.float64, device=device)
    probe = RandomStream(seed, Purpose.NMF_RANK).normal(1, x.shape[1], asked + SPARE_PROBES, like=like)
    rank = _sketched_rank(cells, probe)
    if rank == asked:
        return rank
    sums = sum(tile.T.row_sums(tile.T.values)[..., None] for _, tile in cells)
    return max(rank, _sketched_rank(cells, probe / torch.where(sums > 0, sums, 1)))  # type: ignore[arg-type]


def _sketched_rank(cells: Cells, probe: Tensor) -> int:
    asked = probe.shape[2] - SPARE_PROBES
    triangle = probe[0, :0]
    rank = 0
    for _, tile in cells:
        sketch = torch.nn.functional.normalize(tile.times(tile.values, probe)[0], eps=1e-300)
        triangle = torch.linalg.qr(torch.cat([triangle, sketch]), mode="r").R
        singular = torch.linalg.svdvals(triangle)
        rank = int((singular > max(2 * torch.finfo(cells.x.dtype).eps, 1e-13) * singular[0]).sum())
        if rank >= asked:
            break
    return min(rank, asked)
