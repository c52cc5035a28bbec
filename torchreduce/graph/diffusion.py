"""The random walk on a connected graph: its slowest modes, and a coarser walk among landmarks."""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from torchreduce.inputs.tables import as_matrix
from torchreduce.ops.algebra.eigen import leading_signs
from torchreduce.ops.algebra.graph_spectrum import leading_eigenpairs
from torchreduce.runtime.devices import moved
from torchreduce.runtime.random_streams import Purpose, RandomStream

Graph = scipy.sparse.csr_array


def rescaled(graph: Graph, factors: np.ndarray) -> Graph:
    """Each edge times the factors of both its ends."""
    values = graph.data * factors.repeat(np.diff(graph.indptr)) * factors[graph.indices]
    return scipy.sparse.csr_array((values, graph.indices, graph.indptr), graph.shape)


def walk_modes(graph: Graph, k: int, seed: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """After the constant one, the k largest eigenvalues of D⁻¹W, and their vectors v with vᵀDv = 1."""
    if k == 0:
        nothing = torch.zeros(graph.shape[0], 0, dtype=torch.float64, device=device)
        return nothing[0], nothing
    roots = np.sqrt(graph.sum(1))
    matrix = moved(as_matrix(rescaled(graph, 1 / roots), sparse=True), device)
    sizes = torch.from_numpy(roots).to(device)
    values, vectors = leading_eigenpairs(matrix, sizes / sizes.norm(), k, seed)
    vectors = vectors / sizes[:, None]
    return values, vectors * leading_signs(vectors)


def through_landmarks(graph: Graph, count: int, seed: int) -> tuple[Graph, Graph]:
    """The chances of a step from a row to each of `count` cells, and from a cell to each row.

    A cell has the rows that the graph ties most closely to one random row, so it never spans a gap.
    """
    n, draws = graph.shape[0], RandomStream(seed, Purpose.KERNEL_LANDMARKS)
    centres, lengths = np.sort(draws.generator.choice(n, count, replace=False)), graph.copy()
    lengths.data = 1 - np.log(lengths.data)
    cells = centres.searchsorted(
        dijkstra(lengths, indices=centres, return_predecessors=True, min_only=True)[2]
    )
    weights = graph @ scipy.sparse.csr_array((np.ones(n), cells, np.arange(n + 1)), (n, count))
    return as_chances(weights), as_chances(weights.T.tocsr())


def as_chances(weights: Graph) -> Graph:
    return scipy.sparse.diags_array(1 / weights.sum(1)) @ weights
