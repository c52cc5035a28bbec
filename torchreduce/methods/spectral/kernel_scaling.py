"""The leading eigenvectors of a centred kernel matrix: kernel PCA, and classical MDS with -d² / 2."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.methods.spectral.kernel_matrix import KernelMatrix, KernelRows
from torchreduce.ops.algebra.centring import double_centred
from torchreduce.ops.algebra.eigen import leading_signs, search_memory, top_eigenpairs, top_of_matrix
from torchreduce.ops.algebra.products import gram, product
from torchreduce.runtime.memory import fits, require_memory
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.tiles import row_tiles

MOST_ROWS_ALWAYS_EXACT = 20_000
MOST_EXACT_ROWS = 200_000  # where the kernel does not fit, each product computes the whole kernel again
USUAL_LANDMARKS = 2000
MOST_FLOAT64_ROWS = 500  # up to here float32 would save little time
SPARE_VECTORS = (6, 30)  # on many rows the kernel is the cost, and more vectors make for fewer products
CHECKED_ROWS = 256
LARGEST_MISFIT = 0.03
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

    @property
    def approximation(self) -> str | None:
        count = len(self.anchors)
        return f"built on {count:,} landmarks" if count < len(self.positions) else None


class KernelScaling:
    """`like` has a row for each sample, and the device and precision of the data."""

    def __init__(self, kernel: KernelRows, like: Tensor, seed: int, shard: Shard = ALONE) -> None:
        self.kernel = kernel
        self.like = like
        self.seed = seed
        self.shard = shard
        self.n = len(like)
        self.device = like.device

    def solve(self, k: int, landmarks: int | str = "auto", noise: float = NOISE[torch.float64]) -> Scaling:
        if isinstance(landmarks, str):
            scaling = self._by_cheapest_route(k, noise)
        elif landmarks < self.n:
            scaling = self._from_landmarks(k, landmarks, noise)
        else:
            scaling = self._exact(k, noise)
        signs = leading_signs(scaling.positions)
        return scaling._replace(
            positions=scaling.positions * signs,
            weights=scaling.weights * signs,
            offset=scaling.offset * signs,
        )

    def landmarks(self, count: int) -> Tensor:
        return (
            RandomStream(self.seed, Purpose.KERNEL_LANDMARKS).subset(self.n, count, self.device).sort().values
        )

    def _by_cheapest_route(self, k: int, noise: float) -> Scaling:
        count = max(USUAL_LANDMARKS, 2 * k)
        if self.n <= max(count, MOST_ROWS_ALWAYS_EXACT):
            return self._exact(k, noise)
        scaling = self._from_landmarks(k, count, noise)
        if (misfit := self._misfit(scaling)) <= LARGEST_MISFIT:
            return scaling
        if self.n > MOST_EXACT_ROWS:
            raise ValueError(
                f"{count:,} landmarks miss the kernel's eigenvectors by {misfit:.0%}, and the exact route "
                f"takes at most {MOST_EXACT_ROWS:,} rows. Fit fewer rows or components, widen the "
                "kernel, or set landmarks to a number to accept an approximation."
            )
        return self._exact(k, noise)

    def _misfit(self, scaling: Scaling) -> float:
        """The largest ‖Ku - λu‖ / λ among the components, estimated on some rows of the true kernel."""
        rows = RandomStream(self.seed, Purpose.HELD_OUT_ROWS).subset(self.n, CHECKED_ROWS, self.device)
        z, values = scaling.positions, scaling.eigenvalues
        images = torch.zeros_like(z[rows])
        for tile in self._own_tiles(len(rows)):
            images.addmm_(self.kernel(rows, tile, torch.float64), z[tile])
        gaps = self.shard.sum(images) / values - z[rows]
        return float((gaps.std(0) / z.std(0)).where(values > 0, 0).max())

    def _own_tiles(self, width: int) -> list[slice]:
        own = self.shard.share(self.n)
        tiles = row_tiles(own.stop - own.start, 2 * width, self.device, least=256)
        return [slice(own.start + tile.start, own.start + tile.stop) for tile in tiles]

    def _exact(self, k: int, noise: float) -> Scaling:
        if self.like.dtype == torch.float32 and self.n > MOST_FLOAT64_ROWS:
            scaling = self._exact_in(torch.float32, k, max(noise, NOISE[torch.float32]))
            # float32 cannot resolve an eigenvalue that is far smaller than the first.
            if scaling.eigenvalues[-1].abs() >= 1e-4 * scaling.eigenvalues[0]:
                return scaling
        return self._exact_in(torch.float64, k, noise)

    def _exact_in(self, dtype: torch.dtype, k: int, noise: float) -> Scaling:
        spare = SPARE_VECTORS[self.n > MOST_ROWS_ALWAYS_EXACT]
        search = search_memory(self.n, k, spare)
        keep = fits(search + 0.7 * self.n**2 * dtype.itemsize / self.shard.world, self.device, self.shard)
        matrix = KernelMatrix(self.kernel, self.like, dtype, keep, self.shard)
        like = self.like.new_empty(0, dtype=dtype)
        values, vectors = top_eigenpairs(matrix.times, self.n, k, like, self.seed, spare)
        # An eigenvalue is 0 if it is tiny beside the largest, or beside the rounding of the entries.
        values = values.where(values.abs() > max(noise * float(values[0]), 1e-14 * self.n), 0) * matrix.unit
        vectors = (vectors - vectors.mean(0)) * (values > 0)
        roots = values.where(values > 0, 1).sqrt()
        positions = vectors * roots
        weights = vectors / roots
        anchors = torch.arange(self.n, device=self.device)
        return Scaling(positions, values, anchors, weights, matrix.offset(weights, positions))

    def _from_landmarks(self, k: int, count: int, noise: float) -> Scaling:
        """Nyström: PCA of every row's coordinates on the landmarks' own leading axes."""
        if count <= k:
            raise ValueError(f"landmarks must exceed n_components={k}; got {count}.")
        require_memory(40 * count * count, self.device, f"Using {count:,} landmarks", "Use fewer.")
        anchors = self.landmarks(count)
        inner = double_centred(self.kernel(anchors, anchors, torch.float64))
        values, vectors = top_of_matrix(inner, count)
        # Drop the axes that are weaker than the most negative eigenvalue, since they would amplify noise.
        kept = (values > -values[-1]) | (torch.arange(count, device=self.device) < k)
        kept &= values > max(noise, 1e-10) * values[0].abs()
        width = max(k, min(int(kept.sum()), max(256, 4 * k)))
        values = values[:width]
        vectors = vectors[:, :width]
        kept = kept[:width]
        basis = (vectors - vectors.mean(0)) * values.where(kept, torch.inf).rsqrt()
        tiles = self._own_tiles(count)
        sums = torch.zeros_like(values)
        scatter = values.new_zeros(len(values), len(values))
        for tile in tiles:
            features = product(self.kernel(tile, anchors, torch.float64), basis)
            sums += features.sum(0)
            scatter += gram(features)
        mean = self.shard.sum(sums) / self.n
        values, axes = top_of_matrix(self.shard.sum(scatter) - self.n * mean.outer(mean), k)
        values = values.where(values > noise * values[0], 0)
        weights, offset = basis @ axes * (values > 0), mean @ axes * (values > 0)
        positions = offset.new_zeros(self.n, k)
        for tile in tiles:
            positions[tile] = product(self.kernel(tile, anchors, torch.float64), weights) - offset
        positions = self.shard.gather(positions[self.shard.share(self.n)], self.n)
        return Scaling(positions, values, anchors, weights, offset)
