"""The first stage of every graph method: each row's nearest other rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.shard import ALONE, Shard


class Neighbours(NamedTuple):
    indices: Tensor  # (n, k), int32, nearest first
    distances: Tensor


def find_neighbours(space: Space, k: int, queries: Tensor | None = None, shard: Shard = ALONE) -> Neighbours:
    """Of the space's own rows, or of `queries`. A pair with no dissimilarity counts as very far apart."""
    distances, indices = space.neighbours(min(space.n - (queries is None), k), queries, shard)
    if distances[:, -1].isinf().any():
        undefined = distances.isinf()
        if undefined[:, 0].any():
            row = int(undefined[:, 0].nonzero()[0])
            raise ValueError(f"Row {row_name(row)} has no dissimilarity to any other row. Drop it.")
        farthest = distances.where(~undefined, 0).amax(1, keepdim=True)
        distances = torch.where(undefined, 1e6 * farthest.where(farthest > 0, 1), distances)
    return Neighbours(indices, distances)
