"""The second stage of every graph method: from the neighbours' distances to symmetric weights."""

import math
from typing import NamedTuple

from torch import Tensor

from torchreduce.dissimilarities.spaces import Space
from torchreduce.graph.neighbours import Neighbours
from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.ops.search.affinities import conditional_probabilities, joint_probabilities, locality_order
from torchreduce.runtime.memory import require_memory

BYTES_PER_NEIGHBOUR = 48  # at the peak, while the probabilities are made symmetric


class Affinities(NamedTuple):
    """Point i is row `order[i]`. The order keeps neighbours near each other in memory."""

    order: Tensor
    weights: SparseRows


def check_perplexity(perplexity: float, space: Space) -> None:
    """Refuse a perplexity that the rows cannot give, or whose neighbours do not fit in memory."""
    if not 1 <= perplexity <= space.n - 1:
        raise ValueError(
            f"perplexity must be between 1 and {space.n - 1} for {space.n} rows; got {perplexity:g}. "
            f"Try {min(30, max(1, (space.n - 1) // 3))}."
        )
    needed = (
        BYTES_PER_NEIGHBOUR * space.n * min(space.n, 3 * perplexity)
        + 4 * space.rows.nbytes * space.has_coordinates
    )
    task = f"t-SNE of {space.n:,} rows at perplexity {perplexity:g}"
    require_memory(needed, space.rows.device, task, "Use fewer rows or a lower perplexity.")


def neighbour_count(perplexity: float) -> int:
    return math.ceil(3 * perplexity)


def perplexity_affinities(neighbours: Neighbours, perplexity: float) -> Affinities:
    """t-SNE's P."""
    order = locality_order(neighbours.indices)
    conditional = conditional_probabilities(neighbours.distances, perplexity).index_select(0, order)
    indices = neighbours.indices.index_select(0, order)
    del neighbours
    indices = order.argsort().int().index_select(0, indices.flatten()).view_as(indices)
    return Affinities(order, joint_probabilities(indices, conditional))
