"""Merging the nodes of a graph in two passes over its edges."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import cell


def merged_nodes(values: Tensor, columns: Tensor, starts: Tensor, appeal: Tensor) -> tuple[Tensor, ...]:
    graph = array(values), array(columns.int()), array(starts.long())
    groups = np.empty(len(appeal), np.int64)
    in_parallel(_choose_partners, len(groups), len(values), *graph, array(appeal), groups)
    new_starts = np.zeros(_number_groups(groups) + 1, np.int64)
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


@kernel
def _number_groups(partners: np.ndarray) -> int:
    """Replace each partner by the number of the node's group. Gives the count of groups."""
    roots = np.empty_like(partners)
    for node in range(len(roots)):
        roots[node] = node
    for node in range(len(roots)):
        own, other = _root(roots, node), _root(roots, partners[node])
        roots[max(own, other)] = min(own, other)
    count = 0
    for node in range(len(roots)):
        partners[node] = count if roots[node] == node else partners[roots[node]]
        count += roots[node] == node
    return count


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
