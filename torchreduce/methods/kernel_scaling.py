"""The leading eigenvectors of a centred kernel matrix: kernel PCA, and classical MDS with -d² / 2."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.ops.eigen import leading_signs, top_eigenpairs, top_of_matrix
from torchreduce.ops.memory import fits, require_memory
from torchreduce.ops.sampling import Draws
from torchreduce.ops.shard import ALONE, Shard
from torchreduce.ops.tiles import row_tiles

# The kernel between some training rows and others (or all), with at least the digits of a dtype.
KernelRows = Callable[[slice | Tensor, Tensor | None, torch.dtype], Tensor]

MOST_EXACT_ROWS = 20_000
USUAL_LANDMARKS = 2000
# Eigenvalues below this share of the largest are rounding, for a kernel known to each precision.
NOISE = {torch.float32: 1e-6, torch.float64: 1e-13}


class Scaling(NamedTuple):
    """A row's position is `kernel(row, anchors) @ weights - offset`. Float64."""

    positions: Tensor
    eigenvalues: Tensor  # the top k; the columns for those that are not positive are zero
    anchors: Tensor
    weights: Tensor
    offset: Tensor

    @property
    def rank(self) -> int:
        return int(self.weights.any(0).sum())


class KernelScaling:
    """`like` has a row for each sample, and the device and precision of the data."""

    def __init__(self, kernel: KernelRows, like: Tensor, seed: int, shard: Shard = ALONE) -> None:
        self.kernel, self.like, self.seed, self.shard = kernel, like, seed, shard
        self.n, self.device = len(like), like.device

    def solve(self, k: int, landmarks: int | str = "auto", noise: float = NOISE[torch.float64]) -> Scaling:
        """Exact if the matrix fits, else from landmarks."""
        dtype = self.like.dtype if self.n > USUAL_LANDMARKS else torch.float64
        if isinstance(landmarks, str):
            exact = self.n <= max(MOST_EXACT_ROWS, 2 * k) and self._fits(dtype)
            landmarks = self.n if exact else max(USUAL_LANDMARKS, 2 * k)
        if landmarks < self.n:
            scaling = self._from_landmarks(k, landmarks, noise)
        else:
            scaling = self._exact(k, dtype, max(noise, NOISE[dtype]))
            too_few_digits = scaling.eigenvalues[-1].abs() < 1e-4 * scaling.eigenvalues[0]
            if dtype == torch.float32 and too_few_digits and self._fits(torch.float64):
                scaling = self._exact(k, torch.float64, noise)
        signs = leading_signs(scaling.positions)
        return scaling._replace(
            positions=scaling.positions * signs,
            weights=scaling.weights * signs,
            offset=scaling.offset * signs,
        )

    def _fits(self, dtype: torch.dtype) -> bool:
        cramped = not fits(1.3 * self.n * self.n * dtype.itemsize / self.shard.world, self.device)
        return not self.shard.sum(self.like.new_tensor(cramped))

    def _exact(self, k: int, dtype: torch.dtype, noise: float) -> Scaling:
        n, shard, own = self.n, self.shard, self.shard.share(self.n)
        height = own.stop - own.start
        require_memory(height * n * dtype.itemsize, self.device, "The kernel matrix", "Use fewer landmarks.")
        matrix = self.like.new_empty(height, n, dtype=dtype)
        means = self.like.new_empty(height, dtype=torch.float64)
        unit = float(self.kernel(slice(0, 8), None, torch.float64).abs().max()) or 1.0
        for tile in row_tiles(height, 2 * n, self.device, least=64):
            rows = self.kernel(slice(own.start + tile.start, own.start + tile.stop), None, dtype)
            means[tile] = mean = rows.mean(1)
            torch.div(rows.sub_(mean[:, None]), unit, out=matrix[tile])
        means = shard.gather(means, n)
        matrix -= ((means - means.mean()) / unit).to(dtype)
        values, vectors = top_eigenpairs(
            lambda block: shard.sum(matrix.T @ block[own]), n, k, matrix, self.seed
        )
        # Rounding of the entries is the floor where the centred matrix is far smaller than they are.
        values = values * unit
        values = values.where(
            values.abs() > max(noise * float(values[0]), 1e-14 * n * float(means.abs().max())), 0
        )
        vectors = (vectors - vectors.mean(0)) * (values > 0)
        roots = values.where(values > 0, 1).sqrt()
        anchors = torch.arange(n, device=self.device)
        return Scaling(vectors * roots, values, anchors, vectors / roots, means @ vectors / roots)

    def _from_landmarks(self, k: int, count: int, noise: float) -> Scaling:
        """Nyström: PCA of every row's coordinates on the landmarks' own leading axes."""
        if count <= k:
            raise ValueError(f"landmarks must exceed n_components={k}; got {count}.")
        require_memory(40 * count * count, self.device, f"Using {count:,} landmarks", "Use fewer.")
        anchors = Draws(self.seed, 8).subset(self.n, count, self.device).sort().values
        inner = double_centred(self.kernel(anchors, anchors, torch.float64))
        values, vectors = top_of_matrix(inner, count)
        # Axes weaker than an indefinite kernel's negative ones would amplify what they cannot explain.
        kept = (values > -values[-1]) | (torch.arange(count, device=self.device) < k)
        kept &= values > max(noise, 1e-10) * values[0].abs()
        width = max(k, min(int(kept.sum()), max(256, 4 * k)))
        values, vectors, kept = values[:width], vectors[:, :width], kept[:width]
        basis = (vectors - vectors.mean(0)) * values.where(kept, torch.inf).rsqrt()
        own = self.shard.share(self.n)
        tiles = [
            slice(own.start + tile.start, own.start + tile.stop)
            for tile in row_tiles(own.stop - own.start, 2 * count, self.device, least=256)
        ]
        sums, scatter = torch.zeros_like(values), values.new_zeros(len(values), len(values))
        for tile in tiles:
            features = self.kernel(tile, anchors, torch.float64) @ basis
            sums += features.sum(0)
            scatter.addmm_(features.T, features)
        mean = self.shard.sum(sums) / self.n
        values, axes = top_of_matrix(self.shard.sum(scatter) - self.n * mean.outer(mean), k)
        values = values.where(values > noise * values[0], 0)
        weights, offset = basis @ axes * (values > 0), mean @ axes * (values > 0)
        parts = [self.kernel(tile, anchors, torch.float64) @ weights - offset for tile in tiles]
        return Scaling(
            self.shard.gather(torch.cat([weights[:0], *parts]), self.n), values, anchors, weights, offset
        )


def double_centred(matrix: Tensor) -> Tensor:
    """J M J, for a symmetric M."""
    means = matrix.mean(0)
    return (matrix - means).sub_((means - means.mean())[:, None])
