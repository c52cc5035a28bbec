"""Each row's neighbours and their t-SNE probabilities, for `TSNE` and `ParametricMap`."""

import math

import torch
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space
from torchreduce.ops.affinities import conditional_probabilities
from torchreduce.ops.memory import require_memory
from torchreduce.ops.shard import ALONE, Shard

BYTES_PER_NEIGHBOUR = 48  # at the peak, while the probabilities are made symmetric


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


def neighbour_probabilities(
    space: Space, perplexity: float, queries: Tensor | None = None, shard: Shard = ALONE
) -> tuple[Tensor, Tensor]:
    """The indices of each row's 3 * perplexity nearest rows, and p(j|i) for each."""
    k = min(space.n - (queries is None), math.ceil(3 * perplexity))
    distances, indices = space.neighbours(k, queries, shard)
    if distances[:, -1].isinf().any():
        undefined = distances.isinf()
        if undefined[:, 0].any():
            row = int(undefined[:, 0].nonzero()[0])
            raise ValueError(f"Row {row} has no dissimilarity to any other row. Drop it.")
        farthest = distances.where(~undefined, 0).amax(1, keepdim=True)
        distances = torch.where(undefined, 1e6 * farthest.where(farthest > 0, 1), distances)
    return indices, conditional_probabilities(distances, perplexity)
