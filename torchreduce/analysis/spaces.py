"""The data and its map, as spaces that the analyses compare."""

from collections.abc import Mapping
from typing import Any

import scipy.sparse
import torch
from torch import Tensor

from torchreduce.dissimilarities.coding import METRIC_RULES, Coding
from torchreduce.dissimilarities.spaces import Space, euclidean_space, space_of
from torchreduce.inputs.ids import aligned
from torchreduce.inputs.objects import Named, understood
from torchreduce.inputs.parameters import resolve_device
from torchreduce.inputs.rules import integer
from torchreduce.inputs.tables import as_matrix
from torchreduce.runtime.random_streams import Purpose, RandomStream


def data_space(x: Any, metric: str = "euclidean", types: Mapping[Any, Any] | None = None) -> Space:
    if isinstance(x, Space):
        return x
    x = understood(x)
    METRIC_RULES["metric"].check("metric", metric)
    is_plain = (
        metric == "euclidean" and not types and scipy.sparse.issparse(x.values if isinstance(x, Named) else x)
    )
    space = fitted_space(None, x) if is_plain else space_of(x, Coding.learn(x, metric, types))
    if space.n < 2:
        raise ValueError("The data has 1 sample, so it has no pairs to compare.")
    return space


def fitted_space(model: Any, x: Any) -> Space:
    """The rows `x` as `model` compares them. Only the known cells count."""
    own = model.own_space(x) if hasattr(model, "own_space") else None
    if own is not None:
        return own
    rows = as_matrix(x, sparse=True, missing=True).detach()
    return euclidean_space(rows.to(resolve_device("auto", rows.device)))


def data_and_map(x: Any, z: Any, metric: str, types: Mapping[Any, Any] | None) -> tuple[Space, Space]:
    x, z = aligned(x=x, z=z)
    data = data_space(x, metric, types)
    drawn = euclidean_space(as_matrix(z).detach().to(data.rows.device))
    if data.n != drawn.n:
        raise ValueError(f"The data has {data.n} rows, but the map has {drawn.n}.")
    return data, drawn


def some_rows(space: Space, sample: int, seed: int) -> Tensor:
    """At most `sample` rows, in order."""
    integer(2).check("sample", sample)
    return RandomStream(seed, Purpose.SCORED_ROWS).subset(space.n, sample, space.rows.device).sort().values


def pair_values(space: Space, rows: Tensor) -> Tensor:
    """The float64 dissimilarities of all pairs of `rows`, condensed, in the data's units."""
    first, second = torch.triu_indices(len(rows), len(rows), 1, device=rows.device)
    return space.as_type(torch.float64).to_rows(space.take(rows), rows)[first, second] * space.unit
