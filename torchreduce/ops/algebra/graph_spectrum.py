"""The lowest eigenvectors of a graph's Laplacian, by LOBPCG (Knyazev, 2001) with a multigrid preconditioner.

A block of vectors is not stalled by eigenvalues that nearly coincide, as those of a nearly disconnected
graph do. The coarser graphs keep the number of iterations from growing with the length of a curve.
"""

import math

import torch
from torch import Tensor

from torchreduce.exceptions import ConvergenceWarning
from torchreduce.ops.algebra.coarsening import Graph, coarsened, row_totals
from torchreduce.ops.algebra.eigen import leading_signs, top_of_matrix
from torchreduce.ops.algebra.multigrid import DAMPING, Multigrid
from torchreduce.ops.algebra.products import gram, product
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.random_streams import RandomStream
from torchreduce.runtime.warning import warn

TOLERANCE = 3e-7  # a unit vector has converged when its next correction is this small
ROUNDING = 1e-14  # a residual below this is only rounding
DEPENDENT = 1e-10  # the squared length of a combination of unit vectors that is taken for zero
MOST_ITERATIONS = 1000
ROUGH_TOLERANCE, SMOOTHING_STEPS = 1e-2, 3
# A graph with more than the fewest nodes is coarsened twice, and then again until it has at most the most.
ROUGH_MERGES, FEWEST_TO_MERGE, MOST_ROUGH_NODES = 2, 4000, 20_000


def lowest_modes(
    graph: Graph, k: int, seed: int, device: torch.device, tolerance: float = TOLERANCE
) -> tuple[Tensor, Tensor]:
    """After the constant one, the k lowest μ of (D - W)v = μDv, and their v with vᵀDv = 1, as columns.

    W is the connected `graph`, and D holds its row sums. All is in float64, and each v has its largest entry
    positive.
    """
    n = graph.shape[0]
    width = 4 * math.ceil((k + max(2, k // 4)) / 4)
    grid = Multigrid(graph, graph.sum(1), device, least_nodes=4 * width)
    if grid.coarser is None:
        return grid.values[:k], _signed(grid.modes[:, :k])
    require_memory(8 * 14 * n * width, device, "The eigenvector search", "Ask for fewer components.")
    roots = grid.masses.sqrt()
    constant = roots / roots.norm()

    def with_images(block: Tensor) -> tuple[Tensor, Tensor]:
        """For u = √D v, the problem is symmetric: D^-½ L D^-½ u = μu."""
        block = block.addmm_(constant, product(constant.T, block), alpha=-1)
        return block, grid.times(block / roots).div_(roots)

    # Some noise brings in the modes that the coarse graph lacks.
    guess = RandomStream(seed).normal(n, width, like=roots).mul_(1e-3 / math.sqrt(n))
    rough = grid.rough_modes(width)
    guess[:, : rough.shape[1]] += rough * roots
    basis, images = with_images(guess)
    for _ in range(MOST_ITERATIONS):
        values, mixes = _lowest_combinations(basis, images, width)
        last_move = product(basis[:, width:], mixes[width:])
        block, block_images = with_images(torch.addmm(last_move, basis[:, :width], mixes[:width]))
        residuals = torch.addcmul(block_images, block, values, value=-1)
        corrections = grid.rough_solution(residuals * roots).mul_(roots)
        corrections.addmm_(constant, product(constant.T, corrections), alpha=-1)
        corrections.addmm_(block, product(block.T, corrections), alpha=-1)
        is_open = (_lengths(corrections) > tolerance) & (_lengths(residuals) > ROUNDING)
        if not is_open[:k].any():
            break
        fresh, fresh_images = with_images(torch.cat([corrections[:, is_open], last_move[:, is_open]], 1))
        basis, images = torch.cat([block, fresh], 1), torch.cat([block_images, fresh_images], 1)
    else:
        warn(f"The eigenvector search reached its limit of {MOST_ITERATIONS} iterations.", ConvergenceWarning)
    return values[:k], _signed(block[:, :k] / roots)


def rough_modes(graph: Graph, k: int, seed: int, device: torch.device, merges: int = ROUGH_MERGES) -> Tensor:
    """As the vectors of `lowest_modes`, but those of a coarser graph, spread over this one and smoothed."""
    if graph.shape[0] > (FEWEST_TO_MERGE if merges > 0 else MOST_ROUGH_NODES):
        groups, coarser = coarsened(graph)
        if coarser.shape[0] > 10 * k:
            modes = (
                rough_modes(coarser, k, seed, device, merges - 1).cpu().numpy()[groups].astype(graph.dtype)
            )
            totals = row_totals(graph)
            for mode in modes.T:
                for _ in range(SMOOTHING_STEPS):
                    mode += DAMPING * (graph @ mode / totals - mode)
            return torch.from_numpy(modes).to(device, torch.float64)
    return lowest_modes(graph.astype(float), k, seed, device, ROUGH_TOLERANCE)[1]


def _lowest_combinations(basis: Tensor, images: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The best eigenvalues within the span of `basis`, and how to mix its columns for each."""
    overlaps = gram(basis)
    scales = overlaps.diagonal().clamp_min(1e-300).rsqrt()
    sizes, axes = top_of_matrix(overlaps * scales * scales[:, None], len(scales))
    is_kept = sizes > DEPENDENT
    whitening = scales[:, None] * axes[:, is_kept] * sizes[is_kept].rsqrt()
    values, mixes = top_of_matrix(-whitening.T @ product(basis.T, images) @ whitening, count)
    return -values, whitening @ mixes


def _signed(vectors: Tensor) -> Tensor:
    return vectors * leading_signs(vectors)


def _lengths(columns: Tensor) -> Tensor:
    return gram(columns).diagonal().sqrt()
