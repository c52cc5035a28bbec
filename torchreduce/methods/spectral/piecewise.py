"""For methods that need a connected graph: each piece is mapped alone, and set beside the others."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchreduce.core.diagnostics import Diagnostic, Score
from torchreduce.core.neighbor_search import GRAPH, NeighborSearch, search_facts
from torchreduce.core.pairwise import PairwiseReducer, first_duplicates
from torchreduce.core.placing_among import AmongNeighbors, with_unrelated_apart
from torchreduce.core.solver import DirectSolver, Fitted, Problem, Solver
from torchreduce.exceptions import DisconnectedGraphWarning
from torchreduce.graph.affinities import Affinities
from torchreduce.graph.pieces import pieces_of, side_by_side
from torchreduce.graph.recall import Neighbors
from torchreduce.inputs.parameters import warn_of_rank
from torchreduce.methods.neighbors.starts import rough_start
from torchreduce.ops.algebra.coarsening import Graph
from torchreduce.runtime.warning import warn

# The search is exact up to this value of n² (p + 20), since a missed neighbour harms these maps most.
EXACT_WORK = 4e10
SIZES_NAMED = 8


@dataclass
class Piece:
    """The float64 map of one piece, and fitted attributes. Tensors are padded with zeros to one shape."""

    positions: Tensor
    by_row: dict[str, Tensor] = field(default_factory=dict)  # tensors with an entry for each row of the piece
    by_piece: dict[str, Tensor] = field(default_factory=dict)  # tensors that are stacked over the pieces
    summary: Fitted = field(default_factory=dict)  # only the largest piece's is kept


class PiecewiseReducer(PairwiseReducer):
    """A method defines `_edges`, `_fit_piece` and `_place_in_pieces`."""

    side_inputs = GRAPH
    placing = AmongNeighbors()
    keeps_sparse = True
    allows_mixed_processors = True
    weakest_edge: ClassVar[float] = 1e-4  # the two sides of a weaker edge would each shrink to a dot
    has_units: ClassVar[bool] = False  # else a piece's area follows its number of rows

    pieces_: Tensor
    piece_sizes_: Tensor
    places_: Tensor
    origins_: Tensor

    def _edges(self, neighbors: Neighbors) -> Affinities:
        """The symmetric graph. `neighbors` are those of every row."""
        raise NotImplementedError

    def _fit_piece(self, graph: Graph, k: int, problem: Problem) -> Piece:
        """A map in `k` columns, which may be none. The piece has more rows than that."""
        raise NotImplementedError

    def _place_in_pieces(self, indices: Tensor, distances: Tensor, pieces: Tensor) -> Tensor:
        """New rows' offsets from their pieces' origins. Neighbours in other pieces are at infinity."""
        raise NotImplementedError

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        meaning = "The parts of the neighbour graph that no edge joins. Each is mapped alone."
        yield Score("pieces", len(self.tensors.piece_sizes_), meaning)

    def _solver(self, problem: Problem) -> Solver:
        search = NeighborSearch(self, problem)
        return DirectSolver(lambda: self._solve(problem, search), problem.device)

    def _solve(self, problem: Problem, search: NeighborSearch) -> Fitted:
        space = problem.space
        shard = problem.shard
        asked = self.n_components
        n = space.n
        k = int(rough_start(space, asked, problem.seed).any(0).sum())
        warn_of_rank(k, asked)
        exact = n**2 * (space.rows.shape[1] + 20) <= EXACT_WORK or "auto"
        found = search.find(shard, exact)
        found = found._replace(
            indices=shard.gather(found.indices, n), distances=shard.gather(found.distances, n)
        )
        rows, pieces = [], []
        for own, graph in pieces_of(self._edges(found), self.weakest_edge):
            rows.append(own)
            pieces.append(self._fit_piece(graph.astype(float), min(k, len(own) - 1), problem))
        places = torch.from_numpy(np.concatenate(rows).argsort()).to(problem.device)
        places = places[first_duplicates(problem)]
        sizes = places.new_tensor(list(map(len, rows)))
        maps, origins = self._arranged([pad(p.positions, (0, k - p.positions.shape[1])) for p in pieces], n)
        piece_of_row = torch.repeat_interleave(sizes)[places]
        z = pad(torch.cat(maps)[places], (0, asked - k))
        origins = pad(origins, (0, asked - k))
        placed = with_unrelated_apart(z, sizes[piece_of_row] > 1, problem)
        alone = placed["unrelated_rows_"]
        origins[piece_of_row[alone]] = placed["embedding_"][alone].double()
        fitted = {name: _joined([piece.by_row[name] for piece in pieces]) for name in pieces[0].by_row}
        fitted |= {
            name: _joined([piece.by_piece[name][None] for piece in pieces]) for name in pieces[0].by_piece
        }
        summary = dict(pieces[0].summary)
        shortcut = summary.pop("approximation_", None)
        return (
            fitted
            | summary
            | search_facts(found.recall, shortcut)
            | placed
            | {"pieces_": piece_of_row, "piece_sizes_": sizes, "places_": places, "origins_": origins}
        )

    def _arranged(self, maps: list[Tensor], n: int) -> tuple[list[Tensor], Tensor]:
        """The pieces' maps in their final places, and where the origin of each has gone.

        A piece of one row is left at 0. Such pieces come last.
        """
        origins = maps[0].new_zeros(len(maps), maps[0].shape[1])
        count = sum(len(z) > 1 for z in maps)
        if count <= 1 or maps[0].shape[1] == 0:
            return maps, origins
        maps, single_rows = maps[:count], maps[count:]
        sizes = ", ".join(f"{len(z):,}" for z in maps[:SIZES_NAMED])
        sizes += " and fewer" if len(maps) > SIZES_NAMED else ""
        warn(
            f"The neighbour graph is in {len(maps):,} pieces, of {sizes} rows. Each is mapped alone and set "
            "beside the others, so the gaps between them mean nothing. Raising n_neighbors may join them.",
            DisconnectedGraphWarning,
        )
        if not self.has_units:
            maps = [
                z * (math.sqrt(len(z) / n) / (z.amax(0) - z.amin(0)).max()).nan_to_num(0, 0) for z in maps
            ]
        origins[:count] = side_by_side(maps)
        return [z + shift for z, shift in zip(maps + single_rows, origins, strict=True)], origins

    def _place_among(self, indices: Tensor, distances: Tensor) -> Tensor:
        """A new row joins the piece of its nearest training row."""
        pieces = self.tensors.pieces_[indices]
        distances = distances.double().where(pieces == pieces[:, :1], torch.inf)
        offsets = self._place_in_pieces(indices, distances, pieces[:, 0])
        return pad(offsets, (0, self.n_components_ - offsets.shape[1])) + self.tensors.origins_[pieces[:, 0]]

    def _mean_offsets(self, indices: Tensor, weights: Tensor, pieces: Tensor) -> Tensor:
        """The weighted mean of each new row's neighbours, from its piece's origin."""
        total = (self.tensors.embedding_[indices] * weights[..., None]).sum(1)
        return total / weights.sum(1, keepdim=True) - self.tensors.origins_[pieces]


def padded(values: Tensor, length: int, fill: float = 0.0) -> Tensor:
    return pad(values[:length], (0, max(0, length - len(values))), value=fill)


def _joined(parts: list[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    whole = parts[0].new_zeros(sum(map(len, parts)), *np.max([part.shape for part in parts], 0)[1:])
    for part, own in zip(parts, whole.split(list(map(len, parts))), strict=True):
        own[tuple(map(slice, part.shape))] = part
    return whole
