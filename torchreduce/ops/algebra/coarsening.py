"""Joining the nodes of a graph: each to one of its neighbours, or all that a path connects."""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from torchreduce.runtime.dispatch import operation

type Graph = scipy.sparse.csr_array


def coarsened(graph: Graph) -> tuple[np.ndarray, Graph]:
    """Each node's group, and the float64 graph of the groups. Their inner edges become loops.

    No group spans a weak edge unless one of its ends has no stronger one.
    """
    # The factor breaks ties, and favours small neighbours, so that no group swallows the graph.
    appeal = (1 + 0.2 * np.random.default_rng(0).random(graph.shape[0])) / np.sqrt(row_totals(graph))
    parts = map(torch.from_numpy, (graph.data, graph.indices, graph.indptr, appeal))
    groups, values, columns, starts = (part.numpy() for part in merged_nodes(*parts))
    return groups, scipy.sparse.csr_array((values, columns, starts), (len(starts) - 1,) * 2)


def row_totals(graph: Graph) -> np.ndarray:
    return graph @ np.ones(graph.shape[0], graph.dtype)


def membership(groups: np.ndarray) -> Graph:
    """A row for each group, with a 1 for each of its nodes."""
    n = len(groups)
    return scipy.sparse.csc_array((np.ones(n), groups, np.arange(n + 1))).tocsr()


@operation(cpu=2**18)
def merged_nodes(values: Tensor, columns: Tensor, starts: Tensor, appeal: Tensor) -> tuple[Tensor, ...]:
    """Each node joins the one whose edge times `appeal` is largest. Groups follow their first nodes."""
    weights, others, firsts = (part.numpy() for part in (values, columns, starts))
    n, counts = len(appeal), np.diff(firsts)
    strengths = weights * appeal.numpy()[others] * (others != np.arange(n).repeat(counts))
    best = np.flatnonzero(strengths == np.maximum.reduceat(strengths, firsts[:-1]).repeat(counts))
    links = scipy.sparse.csr_array(
        (np.ones(n), others[best[best.searchsorted(firsts[:-1])]], np.arange(n + 1)), (n, n)
    )
    groups = connected_components(links, directed=False)[1].astype(np.int64)
    members = membership(groups)
    graph = members @ scipy.sparse.csr_array((weights, groups[others], firsts), members.shape[::-1])
    return tuple(map(torch.from_numpy, (groups, graph.data, graph.indices, graph.indptr)))


@operation(cpu=2**18)
def connected_pieces(values: Tensor, columns: Tensor, starts: Tensor, weakest: float) -> Tensor:
    """Each node's piece of a symmetric graph, in order of their first nodes. A weaker edge joins nothing."""
    n = len(starts) - 1
    graph = scipy.sparse.csr_array(
        ((values >= weakest).numpy(), columns.numpy().copy(), starts.numpy().copy()), (n, n)
    )
    graph.eliminate_zeros()
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()
