"""A connected graph, and ever coarser copies of it, on which its Laplacian is quick to invert roughly.

Averaging over neighbours carries news one edge a step, so along a curve it needs as many steps as there are
rows. A coarser graph carries it farther in each step.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse
import torch
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch import Tensor

from torchreduce.ops.algebra.coarsening import Graph, coarsened, membership
from torchreduce.ops.algebra.eigen import SMALL_MATRIX, leading_signs, top_of_matrix
from torchreduce.ops.algebra.matrices import csr
from torchreduce.ops.algebra.sparse import sparse_product

MERGES_PER_LEVEL = 2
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
                merged, edges = coarsened(edges)
                edges = _without_loops(edges)
                groups = merged[groups]
        self.groups = torch.from_numpy(groups).to(device)
        self.members = _as_tensor(membership(groups), device)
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
