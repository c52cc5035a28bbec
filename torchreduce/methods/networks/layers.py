"""The bodies of the networks, and the layers that take them to and from the data's own units."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchreduce.core.fitted import apply_in_full_precision
from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.rows import Rows

DTYPE = torch.float32  # whatever the caller's default
CHANNELS = (32, 64)  # of the two convolutions, each of which halves the image


class FullPrecisionModule(nn.Module):
    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        return apply_in_full_precision(self, fn, recurse)


class Normalise(FullPrecisionModule):
    """Rows to the network's inputs: the chosen columns, centred and scaled, in its dtype."""

    columns: Tensor
    mean: Tensor
    factor: Tensor
    like: Tensor
    follows_half = ("like",)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.arange(width))
        self.register_buffer("mean", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("factor", torch.ones(width, dtype=torch.float64))
        self.register_buffer("like", torch.zeros((), dtype=DTYPE))

    def learn(self, data: Centred, ends: Tensor, columns: Tensor) -> None:
        """Scale by ranges, which evens out units without inflating rare pixels."""
        spans = (ends[1].double() - ends[0]).to(columns.device)[columns]
        factor = (1 / spans).where(data.deviation[columns] > 0, 0)
        size = (factor * data.deviation[columns]).square().mean().sqrt()
        self.columns = columns
        self.mean = data.mean[columns]
        self.factor = factor / size.where(size > 0, 1)

    def forward(self, x: Tensor) -> Tensor:
        return ((x.flatten(1).index_select(1, self.columns) - self.mean) * self.factor).to(self.like.dtype)


class Restore(FullPrecisionModule):
    """The network's outputs to rows. Where the data piles up at a bound, such as 0, they stop there."""

    columns: Tensor
    mean: Tensor
    scale: Tensor
    bounds: Tensor  # of the outputs

    def __init__(self, width: int, features: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.arange(width))
        self.register_buffer("mean", torch.zeros(features, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(width, dtype=torch.float64))
        self.register_buffer("bounds", torch.zeros(2, width, dtype=DTYPE))

    def learn(self, data: Centred, ends: Tensor, normalise: Normalise) -> None:
        factor = normalise.factor
        counts = torch.zeros_like(ends, dtype=torch.int64)
        for tile in data.rows.tiles(data.rows.shape[1]):
            counts += (tile[:, None] == ends).sum(0)
        ends, counts = ends.to(factor.device), counts.to(factor.device)
        piled = counts[:, normalise.columns] >= max(10, data.n / 200)
        open_ends = ends.new_tensor([[-torch.inf], [torch.inf]])
        self.columns = normalise.columns
        self.mean = data.mean
        self.scale = (1 / factor).where(factor > 0, 0)
        self.bounds = normalise(ends).where(piled, open_ends).float()

    def error(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean squared error in the data's units, over the largest scale.

        Overshooting a bound that the target is on is free.
        """
        misfit = outputs.float() - targets
        with torch.no_grad():
            free = ((targets <= self.bounds[0]) & (misfit < 0)) | ((targets >= self.bounds[1]) & (misfit > 0))
            weights = (self.scale / self.scale.max().clamp_min(1e-300)).float() * ~free
        return (misfit * weights).square().mean()

    def forward(self, outputs: Tensor) -> Tensor:
        offsets = outputs.clamp(*self.bounds.to(outputs.dtype)) * self.scale
        return self.mean.repeat(len(outputs), 1).index_add(1, self.columns, offsets).to(outputs.dtype)


class Gain(FullPrecisionModule):
    """A fixed factor for each column of the code: its unit, or 0 past the data's rank."""

    factor: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("factor", torch.ones(width, dtype=torch.float64))

    def forward(self, code: Tensor) -> Tensor:
        return (code * self.factor).to(torch.promote_types(code.dtype, torch.float32))


def column_ends(rows: Rows) -> Tensor:
    """Each column's least and greatest value, (2, p)."""
    ends = torch.stack([torch.stack([block.amin(0), block.amax(0)]) for block in rows.blocks()])
    return torch.stack([ends[:, 0].amin(0), ends[:, 1].amax(0)])


def dense(widths: Sequence[int]) -> nn.Sequential:
    layers = [(nn.Linear(*pair, dtype=DTYPE), nn.SiLU()) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])


def convolutional_encoder(image: Sequence[int], widths: Sequence[int]) -> nn.Sequential:
    """`widths` are those of the dense layers that follow, ending with the code."""
    return nn.Sequential(
        nn.Conv2d(image[0], CHANNELS[0], 5, stride=2, padding=2, dtype=DTYPE),
        nn.SiLU(),
        nn.Conv2d(*CHANNELS, 3, stride=2, padding=1, dtype=DTYPE),
        nn.SiLU(),
        nn.Flatten(),
        dense([math.prod(_smallest(image)), *widths]),
    )


def convolutional_decoder(image: Sequence[int], widths: Sequence[int]) -> nn.Sequential:
    smallest = _smallest(image)
    return nn.Sequential(
        dense([*widths, math.prod(smallest)]),
        nn.SiLU(),
        nn.Unflatten(1, smallest),
        nn.ConvTranspose2d(CHANNELS[1], CHANNELS[0], 4, stride=2, padding=1, dtype=DTYPE),
        nn.SiLU(),
        nn.Conv2d(CHANNELS[0], 4 * image[0], 3, padding=1, dtype=DTYPE),
        nn.PixelShuffle(2),
        nn.ZeroPad2d((0, image[2] - 4 * smallest[2], 0, image[1] - 4 * smallest[1])),  # crops
    )


def _smallest(image: Sequence[int]) -> tuple[int, int, int]:
    return CHANNELS[1], -(-image[1] // 4), -(-image[2] // 4)
