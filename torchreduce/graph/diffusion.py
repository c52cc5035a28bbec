"""The random walk on a connected graph: its slowest modes, and a coarser walk among landmarks."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchreduce.inputs.tables import as_matrix
from torchreduce.ops.algebra.coarsening import Graph
from torchreduce.ops.algebra.graph_spectrum import lowest_modes
from torchreduce.ops.algebra.sparse import sparse_product
from torchreduce.ops.search.k_means import moved_to_means, nearest_centres
from torchreduce.runtime.devices import moved
from torchreduce.runtime.random_streams import Purpose, RandomStream

NOISE_COLUMNS = 32
LEAST_STEPS = 32
SAMPLE_PER_CELL, ROUNDS = 16, 2  # of k-means


def rescaled(graph: Graph, factors: np.ndarray) -> Graph:
    """Each edge times the factors of both its ends."""
    values = graph.data * factors.repeat(np.diff(graph.indptr)) * factors[graph.indices]
    return scipy.sparse.csr_array((values, graph.indices, graph.indptr), graph.shape)


def walk_modes(graph: Graph, k: int, seed: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """After the constant one, the k largest eigenvalues of D⁻¹W, and their vectors v with vᵀDv = 1."""
    if k == 0:
        nothing = torch.zeros(graph.shape[0], 0, dtype=torch.float64, device=device)
        return nothing[0], nothing
    values, vectors = lowest_modes(graph, k, seed, device)
    return 1 - values, vectors


def through_landmarks(graph: Graph, count: int, seed: int, device: torch.device) -> tuple[Graph, Graph]:
    """The chances of a step from a row to each of up to `count` cells, and from a cell to each row.

    The cells are k-means of random numbers that the walk has averaged, so their rows have like walks.
    """
    n = graph.shape[0]
    draws = RandomStream(seed, Purpose.KERNEL_LANDMARKS)
    walk = moved(as_matrix(as_chances(graph).astype(np.float32), sparse=True), device)
    points = draws.normal(n, NOISE_COLUMNS, like=walk.values())
    for _ in range(max(LEAST_STEPS, round(10 * (n / count) ** 0.5))):  # enough to cross a cell
        points = sparse_product(points, walk)
    centres = points[draws.subset(n, count, device)]
    sample = points[draws.subset(n, SAMPLE_PER_CELL * count, device)]
    for _ in range(ROUNDS):
        centres = moved_to_means(centres, sample, nearest_centres(sample, centres))
    cells = np.unique(nearest_centres(points, centres).cpu().numpy(), return_inverse=True)[1]
    weights = graph @ scipy.sparse.csr_array((np.ones(n), cells, np.arange(n + 1)))
    return as_chances(weights), as_chances(weights.T.tocsr())


def as_chances(weights: Graph) -> Graph:
    return scipy.sparse.diags_array(1 / weights.sum(1)) @ weights
