"""Joining the nodes of a graph by union and find, in a pass or two over its edges."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import cell, prefetch


def merged_nodes(values: Tensor, columns: Tensor, starts: Tensor, appeal: Tensor) -> tuple[Tensor, ...]:
    graph = array(values), array(columns.int()), array(starts.long())
    n = len(appeal)
    partners = np.empty(n, np.int32)
    in_parallel(_choose_partners, n, len(values), *graph, array(appeal), partners)
    groups = _number_pieces(np.ones(n, graph[0].dtype), partners, np.arange(n + 1), 0.0)
    new_starts = np.zeros(groups.max() + 2, np.int64)
    members = torch.from_numpy(groups).argsort(stable=True).numpy()
    new_values, new_columns = np.empty(len(values)), np.empty(len(values) + 1, np.int32)
    _contract(*graph, groups, members, new_values, new_columns, new_starts)
    size = new_starts[-1]
    return tuple(map(torch.from_numpy, (groups, new_values[:size], new_columns[:size], new_starts)))


@kernel
def _choose_partners(
    start: int,
    stop: int,
    values: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    appeal: np.ndarray,
    partners: np.ndarray,
) -> None:
    for node in range(start, stop):
        best, partner = 0.0, node
        for entry in range(starts[node], starts[node + 1]):
            other = int(cell(columns, entry))
            strength = cell(values, entry) * cell(appeal, other) * (other != node)
            partner = other if strength > best else partner
            best = max(best, strength)
        partners[node] = partner


def connected_pieces(values: Tensor, columns: Tensor, starts: Tensor, weakest: float) -> Tensor:
    return torch.from_numpy(
        _number_pieces(array(values), array(columns.int()), array(starts.long()), float(weakest))
    )


@kernel
def _number_pieces(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, weakest: float) -> np.ndarray:
    roots = np.empty(len(starts) - 1, np.int64)
    for node in range(len(roots)):
        roots[node] = node
    for node in range(len(roots)):
        own = _root(roots, node)
        for entry in range(starts[node], starts[node + 1]):
            if cell(roots, cell(columns, entry)) != own and cell(values, entry) >= weakest:
                other = _root(roots, columns[entry])
                own, later = min(own, other), max(own, other)
                roots[later] = roots[columns[entry]] = own
    count = 0
    for node in range(len(roots)):  # a root comes before its nodes, so it has its number by then
        is_root = roots[node] == node
        roots[node] = count if is_root else roots[roots[node]]
        count += is_root
    return roots


@inline
def _root(roots: np.ndarray, node: int) -> int:
    while roots[node] != node:
        roots[node] = roots[roots[node]]
        node = roots[node]
    return node


@kernel
def _contract(
    values: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    members: np.ndarray,
    new_values: np.ndarray,
    new_columns: np.ndarray,
    new_starts: np.ndarray,
) -> None:
    sums, count = np.zeros(len(new_starts)), 0
    for place, node in enumerate(members):
        # The members lie apart in memory, so each stage of reading them is begun early.
        prefetch(starts, members[min(place + 12, len(members) - 1)])
        later, soon = (
            starts[members[min(place + 6, len(members) - 1)]],
            members[min(place + 2, len(members) - 1)],
        )
        (
            prefetch(columns, later),
            prefetch(columns, later + 16),
            prefetch(values, later),
            prefetch(values, later + 16),
        )
        for entry in range(starts[soon], starts[soon + 1]):
            prefetch(groups, cell(columns, entry))
        for entry in range(starts[node], starts[node + 1]):
            other = np.uint64(cell(groups, cell(columns, entry)))
            new_columns[np.uint64(count)] = other
            count += (sums[other] == 0) & (cell(values, entry) > 0)
            sums[other] += cell(values, entry)
        group = groups[node]
        if place + 1 == len(members) or groups[members[place + 1]] != group:
            for entry in range(new_starts[group], count):
                new_values[entry] = sums[new_columns[entry]]
                sums[new_columns[entry]] = 0
            new_starts[group + 1] = count
