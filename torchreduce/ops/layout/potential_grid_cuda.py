"""The potential's grid with no wait for the host, which never learns the pitch and so can keep no spectrum.

The table of w is made anew in float32, and shares its transform with the charges.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchreduce.ops.layout import potential_grid as definitions
from torchreduce.ops.layout.splines_cuda import FIXED_POINT, MARGIN, spread_onto
from torchreduce.runtime.gpu_kernels import launched

BLOCK = 1024
LEAST_PITCH, PITCHES_PER_DOUBLING = map(
    tl.constexpr, (definitions.LEAST_PITCH, definitions.PITCHES_PER_DOUBLING)
)


def potential_grid(sources: Tensor, shape: tuple[int, int], border: float) -> tuple[Tensor, Tensor, Tensor]:
    rows, columns = shape
    frame, planes = sources.new_empty(4), sources.new_empty(2, 2 * rows, 2 * columns)
    charges = sources.new_empty(shape, dtype=torch.int64)
    tensors = *sources.aminmax(dim=0), frame, planes, charges
    _lay_out[(triton.cdiv(4 * rows * columns, BLOCK),)](*tensors, float(border), rows, columns, BLOCK)
    spread_onto(charges, sources, frame)
    planes[0, :rows, :columns] = charges
    waves = torch.fft.rfft2(planes).contiguous()
    blurs = (definitions.spline_blur(side, sources.device) for side in shape)
    _filter[(triton.cdiv(waves[0].numel(), BLOCK),)](torch.view_as_real(waves), *blurs, rows, columns, BLOCK)
    return frame[:3], torch.fft.irfft2(waves[0])[:rows, :columns].contiguous(), frame[3]


@launched
def _filter(
    waves: tl.tensor, down: tl.tensor, across: tl.tensor, rows: int, columns: int, block: tl.constexpr
) -> None:
    """Multiplies the charges' waves by those of w, which are real, and undoes the splines' blur."""
    wave = tl.program_id(0) * block + tl.arange(0, block)
    count = 2 * rows * (columns + 1)
    blur = tl.load(down + wave // (columns + 1), wave < count, 1).to(tl.float32)
    blur *= tl.load(across + wave % (columns + 1)).to(tl.float32)
    gain = tl.load(waves + 2 * (count + wave), wave < count, 0) / (blur * FIXED_POINT)
    both = waves + 2 * wave[:, None] + tl.arange(0, 2)[None, :]
    inside = (wave < count)[:, None]
    tl.store(both, tl.load(both, inside, 0) * gain[:, None], inside)


@launched
def _lay_out(
    lows: tl.tensor,
    highs: tl.tensor,
    frame: tl.tensor,
    planes: tl.tensor,
    charges: tl.tensor,
    border: float,
    rows: tl.tensor,
    columns: tl.tensor,
    block: tl.constexpr,
) -> None:
    """Writes the frame with the least w after it, zeros for the charges, and w less that least."""
    x = tl.load(lows)
    y = tl.load(lows + 1)
    down = tl.load(highs) - x + 2 * border
    across = tl.load(highs + 1) - y + 2 * border
    pitch = tl.maximum(tl.maximum(down / (rows - MARGIN), across / (columns - MARGIN)), LEAST_PITCH)
    pitch = tl.exp2(tl.ceil(tl.log2(pitch) * PITCHES_PER_DOUBLING) / PITCHES_PER_DOUBLING)
    cell = tl.program_id(0) * block + tl.arange(0, block)
    cells = 4 * rows * columns
    i = cell // (2 * columns)
    j = cell % (2 * columns)
    i, j = tl.minimum(i, 2 * rows - i).to(tl.float32), tl.minimum(j, 2 * columns - j).to(tl.float32)
    steps = i * i + j * j
    most = rows.to(tl.float32) * rows + columns.to(tl.float32) * columns
    area = pitch * pitch
    floor = 1 / (1 + most * area)
    tl.store(planes + cells + cell, (most - steps) * area * floor / (1 + steps * area), cell < cells)
    tl.store(planes + cell, 0.0, cell < cells)
    tl.store(charges + cell, 0, cell < rows * columns)
    if tl.program_id(0) == 0:
        tl.store(frame, x - border)
        tl.store(frame + 1, y - border)
        tl.store(frame + 2, 1 / pitch)
        tl.store(frame + 3, floor)
