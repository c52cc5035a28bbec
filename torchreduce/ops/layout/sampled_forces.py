"""One epoch of UMAP or PaCMAP, in which every point moves by itself against the frozen map.

A point is drawn to its neighbours, and pushed from a few runs of adjacent points in a shuffled copy of the
map. The runs' places are hashed from the point and the epoch, so threads and devices share no state.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.dispatch import example_rows, for_large_maps, operation

RUN = 16
UMAP_FORCE = 0
PACMAP_FORCE = 1
LOCALMAP_FORCE = 2
CLIP = 4.0  # on each coordinate of each of UMAP's terms
LOCAL_RANGE = 10.0  # LocalMAP's τ
EPSILON = 1e-7
BITS_OF_ONE = 126.955 * 2**23  # a little low, which evens out the errors of `rough_power`
POWER_BITS = (27.0 * 2**23, 227.0 * 2**23)  # of 2⁻¹⁰⁰ and 2¹⁰⁰
MIXERS = (0x9E3779B1, 0x7FEB352D, 0x846CA68B)


class Epoch(NamedTuple):
    """With s = |Δ|² and q = 1 + s, a pair adds to the gradient its weight's size times Δ times a factor.

    | kind | for a neighbour | for a negative sample |
    | UMAP | 2ab sᵇ⁻¹ / (1 + a sᵇ) | -2b / ((0.001 + s)(1 + a sᵇ)) |
    | PaCMAP | 20a / (10 + q)²; if the weight is negative, 2 · 10⁴ b / (10⁴ + q)² | -2 / (1 + q)² |
    | LocalMAP | PaCMAP's, times τ / 2√q | PaCMAP's, among those within τ alone |
    """

    force_kind: int
    a: float
    b: float
    runs: int
    salt: int  # below 2³¹
    rate: float
    momentum: float  # Adam's β₁ and β₂
    memory: float


def _example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    y = 9 * example_rows(like, 41)
    counts = torch.arange(19, device=like.device) * 3
    entries = torch.arange(int(counts.sum()), device=like.device)
    edges = SparseRows(
        torch.cat([counts[:1], counts.cumsum(0)]), (entries * 7 % 41).int(), (entries % 5).float() / 4
    )
    shuffled = y[torch.arange(41 + RUN, device=like.device) % 41].T.contiguous()
    moments = y.new_ones(19, 2, y.shape[1])
    return (
        y,
        shuffled,
        3,
        edges,
        y[:19, 0].contiguous(),
        None,
        moments,
        Epoch(UMAP_FORCE, 1.5, 0.9, 2, 77, 0.5, 0.5, 0.9),
    )


@operation(cpu=for_large_maps(), cuda=_example)
def sampled_step(
    y: Tensor,
    shuffled: Tensor,
    first: int,
    edges: SparseRows,
    repulsion: Tensor,
    extra: Tensor | None,
    moments: Tensor,
    epoch: Epoch,
) -> tuple[Tensor, Tensor]:
    """The positions and Adam's moments, (m, 2, k), of the m points from `first` on, after one step.

    `y` has an even number of columns. `shuffled` is the transpose of some of its points in random order, and
    no run starts in the last `RUN` of those. `repulsion` is the weight of all a point's negative samples, and
    `extra` any further gradient.
    """
    m, n = len(repulsion), shuffled.shape[1] - RUN
    own = y[first : first + m]
    gaps = own[edges.rows()] - y[edges.columns]
    pulls = (
        _terms(gaps, _pull(gaps.square().sum(1), edges.values, epoch), epoch) * edges.values.abs()[:, None]
    )
    gradient = torch.segment_reduce(pulls, "sum", offsets=edges.starts, unsafe=True)
    counters = (torch.arange(first, first + m, device=y.device)[:, None] * epoch.runs) + torch.arange(
        epoch.runs, device=y.device
    )
    negative_samples = (hashed(counters, epoch.salt) * n >> 32)[..., None] + torch.arange(
        RUN, device=y.device
    )
    gaps = own[:, None] - shuffled.T[negative_samples.flatten(1)]
    s = gaps.square().sum(2)
    counted = (
        s < LOCAL_RANGE**2 if epoch.force_kind == LOCALMAP_FORCE else torch.ones_like(s, dtype=torch.bool)
    )
    factors = (
        2 * epoch.b / ((0.001 + s) * (1 + epoch.a * rough_power(s + 1e-12, epoch.b)))
        if epoch.force_kind == UMAP_FORCE
        else 2 / (2 + s) ** 2
    )
    gradient -= (
        _terms(gaps, factors * counted, epoch).sum(1) * (repulsion / counted.sum(1).clamp_min(1))[:, None]
    )
    gradient = gradient if extra is None else gradient + extra
    mean = gradient.lerp(moments[:, 0], epoch.momentum)
    size = gradient.square().lerp(moments[:, 1], epoch.memory)
    return own - epoch.rate * mean / (size.sqrt() + EPSILON), torch.stack([mean, size], dim=1)


def rough_power(s: Tensor, b: float) -> Tensor:
    """sᵇ to within 6%, and continuous. A float's bits, read as an integer, are nearly its logarithm.

    The error is far below the noise of the negative samples, and an exact power would take half of an epoch.
    """
    bits = s.view(torch.int32).double() * b + (1 - b) * BITS_OF_ONE
    return bits.clamp(*POWER_BITS).int().view(torch.float32)


def hashed(counters: Tensor, salt: int) -> Tensor:
    """Uniform 32-bit numbers."""
    bits = (counters * MIXERS[0] + salt) & (2**32 - 1)
    for mixer in MIXERS[1:]:
        bits = ((bits ^ (bits >> 16)) * mixer) & (2**32 - 1)
    return bits


def _pull(s: Tensor, weights: Tensor, epoch: Epoch) -> Tensor:
    if epoch.force_kind == UMAP_FORCE:
        power = epoch.a * rough_power(s + 1e-12, epoch.b)
        return 2 * epoch.b * power / ((s + 1e-12) * (1 + power))
    near = (
        20
        * epoch.a
        / (11 + s) ** 2
        * (LOCAL_RANGE / 2 * (1 + s).rsqrt() if epoch.force_kind == LOCALMAP_FORCE else 1)
    )
    return near.where(weights > 0, 2e4 * epoch.b / (10_001 + s) ** 2)


def _terms(gaps: Tensor, factors: Tensor, epoch: Epoch) -> Tensor:
    terms = gaps * factors[..., None]
    return terms.clamp(-CLIP, CLIP) if epoch.force_kind == UMAP_FORCE else terms


@operation(cpu=for_large_maps())
def transposed_rows(y: Tensor, rows: Tensor) -> Tensor:
    return y.T[:, rows].contiguous()
