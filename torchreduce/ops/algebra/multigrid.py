"""A connected graph, and ever coarser copies of it, on which its Laplacian is quick to invert roughly.

Averaging over neighbours carries news one edge a step, so along a curve it needs as many steps as there are
rows. A coarser graph carries it farther in each step.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from torch import Tensor

from torchreduce.ops.algebra.eigen import SMALL_MATRIX, leading_signs, top_of_matrix
from torchreduce.ops.algebra.matrices import csr
from torchreduce.ops.algebra.sparse import sparse_product

Graph: TypeAlias = scipy.sparse.csr_array
MERGES_PER_LEVEL = 2  # each leaves about a third of the nodes
WIDEST_BAND = 64
DAMPING = 0.8  # of a step towards the mean of the neighbours
# A correction from the coarse graph comes out too small, since it is constant on each group.
OVERCORRECTION = 1.8


class Multigrid:
    """The Laplacian L of `graph`, whose nodes have `masses`. All is in float64."""

    def __init__(self, graph: Graph, masses: np.ndarray, device: torch.device, least_nodes: int = 0) -> None:
        edges = _without_loops(graph)
        degrees = edges.sum(1)
        self.masses = torch.from_numpy(masses).to(device)[:, None]
        laplacian = scipy.sparse.diags_array(degrees, format="csr") - edges
        self.laplacian = _as_tensor(laplacian, device)
        self.coarser: Multigrid | None = None
        self.solve: Callable[[Tensor], Tensor] | None = None  # exactly, where that is cheap
        if len(masses) <= max(SMALL_MATRIX, least_nodes):
            self._decompose()
            return
        self.step_sizes = torch.from_numpy(DAMPING / degrees).to(device)[:, None]
        groups = np.arange(len(masses))
        for _ in range(MERGES_PER_LEVEL):
            if edges.shape[0] > SMALL_MATRIX:
                merged = _joined_by_strongest_edges(edges)
                edges = _contracted(edges, merged)
                groups = merged[groups]
        self.groups = torch.from_numpy(groups).to(device)
        self.members = _as_tensor(_membership(groups), device)
        self.coarser = Multigrid(edges, np.bincount(groups, masses), device)
        if self.coarser.solve:
            self.solve = _banded_solver(laplacian)

    def times(self, block: Tensor) -> Tensor:
        """L @ block."""
        return sparse_product(block, self.laplacian)

    def rough_solution(self, targets: Tensor) -> Tensor:
        """Nearly the x with Lx = `targets`, whose columns each sum to 0."""
        if self.solve:
            return self.solve(targets)
        assert self.coarser
        x = self.step_sizes * targets
        left_over = sparse_product(targets - self.times(x), self.members)
        x.add_(self.coarser.closer_solution(left_over).index_select(0, self.groups), alpha=OVERCORRECTION)
        return x.addcmul_(self.step_sizes, targets - self.times(x))

    def closer_solution(self, targets: Tensor) -> Tensor:
        """Two rough solutions, each of the best length. With one, the errors of the levels would multiply."""
        x = self.rough_solution(targets)
        if self.solve:
            return x
        x_image = self.times(x)
        x_energy = _dots(x, x_image).clamp_min(1e-300)
        length = _dots(x, targets) / x_energy
        left_over = targets - length * x_image
        y = self.rough_solution(left_over)
        y -= x * (_dots(y, x_image) / x_energy)
        return length * x + y * (_dots(y, left_over) / _dots(y, self.times(y)).clamp_min(1e-300))

    def rough_modes(self, count: int) -> Tensor:
        """The coarsest graph's lowest solutions of Lv = μMv, after the constant one. There may be fewer."""
        if self.coarser is None:
            return self.modes[:, :count]
        modes = self.coarser.rough_modes(count).index_select(0, self.groups)
        for _ in range(2):
            modes.addcmul_(self.step_sizes, self.times(modes), value=-1)
        return modes

    def _decompose(self) -> None:
        roots = self.masses.sqrt()
        constant = roots / roots.norm()
        # The other eigenvalues are at most 2, so the constant solution comes last.
        matrix = self.laplacian.to_dense() / roots / roots.T + 3 * constant * constant.T
        values, vectors = top_of_matrix(-matrix, len(matrix) - 1)
        self.values = -values
        self.modes = vectors * leading_signs(vectors) / roots
        weighted = self.modes / self.values.clamp_min(1e-15)
        self.solve = lambda targets: weighted @ (self.modes.T @ targets)


def _banded_solver(laplacian: Graph) -> Callable[[Tensor], Tensor] | None:
    """The nodes of a curve or a strip have an order in which all edges are short. None for other graphs."""
    order = reverse_cuthill_mckee(laplacian, symmetric_mode=True)
    places, entries = order.argsort(), laplacian.tocoo()
    rows, columns = places[entries.row], places[entries.col]
    if (width := (rows - columns).max()) > WIDEST_BAND:
        return None
    band = np.zeros((width + 1, len(order)), order="F")
    is_lower = rows > columns
    rows = rows[is_lower]
    columns = columns[is_lower]
    values = entries.data[is_lower]
    band[rows - columns, columns] = values
    degrees = -sum(np.bincount(ends, values, len(order)) for ends in (rows, columns))
    band[0] = degrees * (1 + 1e-12)  # or the constant solution would make it singular
    factor = scipy.linalg.cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)

    def solve(targets: Tensor) -> Tensor:
        found = scipy.linalg.cho_solve_banded(
            (factor, True), targets.cpu().numpy()[order], check_finite=False
        )
        return torch.from_numpy(np.ascontiguousarray(found[places])).to(targets.device)

    return solve


def _dots(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(0)


def _joined_by_strongest_edges(edges: Graph) -> np.ndarray:
    """Each node's group. No group spans a weak edge unless one of its ends has no stronger one."""
    n = edges.shape[0]
    counts = np.diff(edges.indptr)
    # The factor breaks ties, and favours small neighbours, so that no group swallows the graph.
    appeal = (1 + 0.2 * np.random.default_rng(0).random(n)) / np.sqrt(edges.sum(1))
    strengths = edges.data * appeal[edges.indices]
    best = np.flatnonzero(strengths == np.maximum.reduceat(strengths, edges.indptr[:-1]).repeat(counts))
    partners = edges.indices[best[best.searchsorted(edges.indptr[:-1])]]
    links = scipy.sparse.csr_array((np.ones(n), partners, np.arange(n + 1)), edges.shape)
    return connected_components(links, directed=False)[1].astype(np.int64)


def _membership(groups: np.ndarray) -> Graph:
    """A row for each group, with a 1 for each of its nodes."""
    n = len(groups)
    return scipy.sparse.csc_array((np.ones(n), groups, np.arange(n + 1))).tocsr()


def _contracted(edges: Graph, groups: np.ndarray) -> Graph:
    members = _membership(groups)
    to_groups = scipy.sparse.csr_array((edges.data, groups[edges.indices], edges.indptr), members.shape[::-1])
    return _without_loops(members @ to_groups)


def _without_loops(graph: Graph) -> Graph:
    """An edge from a node to itself cancels in the Laplacian, and would cost it digits."""
    rows = np.arange(graph.shape[0]).repeat(np.diff(graph.indptr))
    if not (is_loop := rows == graph.indices).any():
        return graph
    graph = graph.copy()
    graph.data[is_loop] = 0
    graph.eliminate_zeros()
    return graph


def _as_tensor(matrix: Graph, device: torch.device) -> Tensor:
    starts, columns = (
        torch.from_numpy(part).to(device, torch.int64) for part in (matrix.indptr, matrix.indices)
    )
    return csr(starts, columns, torch.from_numpy(matrix.data).to(device), matrix.shape)
