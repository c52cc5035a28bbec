"""The second stage of every graph method: from the neighbours' distances to symmetric weights."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.graph.recall import Neighbors
from torchreduce.ops.algebra.matrices import SparseRows, inverse_of, looked_up
from torchreduce.ops.search.affinities import (
    conditional_probabilities,
    memberships,
    merged_edges,
    reversed_edges,
)
from torchreduce.runtime.devices import CPU
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.stages import PIECES, pieces_of, pooled
from torchreduce.runtime.tiles import GPU_TILE_CELLS, cached_tiles, empty


class Affinities(NamedTuple):
    """Point i is row `order[i]`. `weights` has this process's share of the points, and a column for each."""

    order: Tensor
    weights: SparseRows


def check_perplexity(perplexity: float, n: int) -> None:
    if not 1 <= perplexity <= n - 1:
        raise ValueError(
            f"perplexity must be between 1 and {n - 1} for {n} rows; got {perplexity:g}. "
            f"Try {min(30, max(1, (n - 1) // 3))}."
        )


def neighbor_count(perplexity: float) -> int:
    return math.ceil(3 * perplexity)


def perplexity_affinities(neighbors: Neighbors, perplexities: Sequence[float], shard: Shard) -> Affinities:
    """t-SNE's P. With several perplexities, the mean of theirs."""
    distances, n = neighbors.distances, len(neighbors.order)
    conditional = conditional_probabilities(distances, float(perplexities[0]), n)
    for perplexity in perplexities[1:]:
        conditional += conditional_probabilities(distances, float(perplexity), n)
    return symmetric(neighbors.order, neighbors.indices, conditional.div_(2 * n * len(perplexities)), shard)


def fuzzy_affinities(neighbors: Neighbors, shard: Shard) -> Affinities:
    """UMAP's graph."""
    distances = neighbors.distances
    weights = empty(distances, *distances.shape, dtype=torch.float32)
    for tile in cached_tiles(distances):
        weights[tile] = memberships(distances[tile])
    return symmetric(neighbors.order, neighbors.indices, weights, shard, is_fuzzy=True)


def symmetric(
    order: Tensor, indices: Tensor, weights: Tensor, shard: Shard, is_fuzzy: bool = False
) -> Affinities:
    """A + Aᵀ, less their product if `is_fuzzy`. A has `weights` from our points to the rows `indices`."""
    n, own = len(order), shard.share(len(order))
    indices = looked_up(inverse_of(order), indices)
    if shard.scratch:
        indices, weights = pooled("edges", n, [indices, weights], shard)
        whole = _on_disk(_in_pieces(indices.to(order.device), weights.to(order.device), own, is_fuzzy), shard)
        return Affinities(order, SparseRows(*(part.to(order.device) for part in whole)))
    if indices.is_cuda and shard.world == 1:
        return Affinities(order, SparseRows.stacked(_in_pieces(indices, weights, own, is_fuzzy)))
    incoming = None
    for first, targets, values in zip(
        shard.edges(n)[:-1], shard.each(indices), shard.each(weights), strict=True
    ):
        more = reversed_edges(targets, values, first, own)
        incoming = more if incoming is None else merged_edges(incoming.starts, incoming, more, n, False)
    assert incoming
    return Affinities(order, _both_ways(indices, weights, incoming, n, is_fuzzy))


def among_last_rows(indices: Tensor, weights: Tensor, first: int, is_fuzzy: bool = False) -> SparseRows:
    """As `symmetric`, for the points from `first` on, when those before them have no edges of their own."""
    indices, own = indices.int(), slice(first, first + len(indices))
    return _both_ways(indices, weights, reversed_edges(indices, weights, first, own), own.stop, is_fuzzy)


def _in_pieces(indices: Tensor, weights: Tensor, own: slice, is_fuzzy: bool) -> Iterator[SparseRows]:
    """From every point's edges. Each piece costs a pass over them all, and sorts only its own."""
    n, k = indices.shape
    pieces = pieces_of(own, 6) if indices.is_cpu else pieces_of(own, PIECES, 1 + GPU_TILE_CELLS // k)
    for rows in pieces or [own]:
        yield _both_ways(indices[rows], weights[rows], reversed_edges(indices, weights, 0, rows), n, is_fuzzy)


def _on_disk(parts: Iterable[SparseRows], shard: Shard) -> SparseRows:
    """As `SparseRows.stacked`, but in the scratch folder."""
    assert shard.scratch
    name = f"{shard.scratch.numbered('weights')}-{shard.rank}"
    starts = [torch.zeros(1, dtype=torch.int64, device=CPU)]
    first = 0
    for part in parts:
        shard.scratch.write(name, part[1:], first, first + len(part.values), sync=False)
        starts.append(part.starts[1:].cpu() + first)
        first += len(part.values)
        del part
    shard.scratch.let_go()
    return SparseRows(torch.cat(starts), *shard.scratch.read(name))


def _both_ways(indices: Tensor, weights: Tensor, incoming: SparseRows, n: int, is_fuzzy: bool) -> SparseRows:
    outgoing = SparseRows.from_neighbors(indices, weights)
    return merged_edges(outgoing.starts, outgoing, incoming, n, is_fuzzy)


def whole_graph(own: SparseRows, shard: Shard, on_every_process: bool = False) -> SparseRows:
    """Every process's rows, in the first process. The others get none, unless `on_every_process`."""
    if shard.world == 1:
        return own
    keeps = on_every_process or shard.rank == 0
    counts, columns, values = (
        torch.cat([part if keeps else part[:0].clone() for part in shard.each(field)])
        for field in (own.starts.diff(), own.columns, own.values)
    )
    return SparseRows(torch.nn.functional.pad(counts.cumsum(0), (1, 0)), columns, values)


def checked_edges(edges: SparseRows, rows: int, n: int) -> SparseRows:
    """So many rows of a graph from a checkpoint, which kernels will index with unchecked."""
    starts, columns, values = edges
    is_shaped = len(starts) == rows + 1 and starts[0] == 0 and starts[-1] == len(columns) == len(values)
    if (
        not is_shaped
        or (starts.diff() < 0).any()
        or (len(columns) and not 0 <= columns.min() <= columns.max() < n)
    ):
        raise ValueError("The checkpoint's neighbour graph is damaged.")
    return edges
