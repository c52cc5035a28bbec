"""The data and its map, as spaces that the analyses compare."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, cast

import pandas as pd
import scipy.sparse
import torch
from torch import Tensor

from torchreduce.dissimilarities.coding import METRIC_RULES, Coding
from torchreduce.dissimilarities.spaces import Space, euclidean_space, space_of
from torchreduce.inputs.ids import aligned
from torchreduce.inputs.objects import Named, coerce_input
from torchreduce.inputs.parameters import DEVICE
from torchreduce.inputs.rules import integer
from torchreduce.inputs.tables import as_matrix
from torchreduce.runtime.devices import CPU, device_of, moved, on_best_device, stored_bytes
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.precision import full_precision
from torchreduce.runtime.random_streams import Purpose, RandomStream

COMPARED_ROWS = 300


def on_its_device[**P, R](analysis: Callable[P, R]) -> Callable[P, R]:
    """Gives the analysis its keyword `device` as a torch device, by `on_best_device`."""

    @functools.wraps(analysis)
    def run(*args: Any, device: Any = "auto", **kwargs: Any) -> R:
        DEVICE.check("device", device)
        given = [value.rows if isinstance(value, Space) else value for value in (*args, *kwargs.values())]
        home = next((place for place in map(device_of, given) if place.type == "cuda"), CPU)
        call: Callable[..., R] = functools.partial(analysis, *args, **kwargs)
        with full_precision():
            return on_best_device(lambda chosen: call(device=chosen), device, home)

    return cast(Callable[P, R], run)


def data_space(x: Any, metric: str, types: Mapping[Any, Any] | None, device: Any) -> Space:
    if isinstance(x, Space):
        return x
    x = coerce_input(x)
    METRIC_RULES["metric"].check("metric", metric)
    is_plain = (
        metric == "euclidean" and not types and scipy.sparse.issparse(x.values if isinstance(x, Named) else x)
    )
    space = fitted_space(None, x, device) if is_plain else space_of(x, Coding.learn(x, metric, types), device)
    require_memory(
        8 * stored_bytes(space.rows) * space.rows.is_cuda,
        space.rows.device,
        "The analysis",
        "Use fewer rows.",
    )
    if space.n < 2:
        raise ValueError("The data has 1 sample, so it has no pairs to compare.")
    return space


def fitted_space(model: Any, x: Any, device: Any) -> Space:
    """The rows `x` as `model` compares them. Only the known cells count."""
    own = placed(model, device).own_space(x) if hasattr(model, "own_space") else None
    if own is not None:
        return own
    rows = as_matrix(x, sparse=True, missing=True).detach()
    return euclidean_space(moved(rows, device))


def placed(model: Any, device: torch.device) -> Any:
    """The model itself if it is on the device, or else a copy that is."""
    is_elsewhere = isinstance(model, torch.nn.Module) and any(t.device != device for t in model.buffers())
    return copy.deepcopy(model).to(device) if is_elsewhere else model


def data_and_map(
    x: Any, z: Any, metric: str, types: Mapping[Any, Any] | None, device: Any
) -> tuple[Space, Space]:
    x, z = aligned(x=x, z=z)
    data = data_space(x, metric, types, device)
    if isinstance(x, pd.DataFrame) and metric != "precomputed" and x.equals(z):  # it may hold text
        return data, data
    drawn = euclidean_space(as_matrix(z).detach().to(data.rows.device))
    if data.n != drawn.n:
        raise ValueError(f"The data has {data.n} rows, but the map has {drawn.n}.")
    is_picture = drawn.rows.shape[1] <= 3 and drawn.rows.shape[1] != data.rows.shape[1]
    if metric in ("euclidean", "precomputed") or is_picture:
        return data, drawn
    # Compressed embeddings are compared by their own metric, but a UMAP in ten dimensions by plain distance.
    try:
        own = space_of(z, Coding.of_features(z, metric, types), data.rows.device)
    except ValueError:  # as for negative values under a metric of counts
        return data, drawn
    rows = some_rows(data, COMPARED_ROWS, 0)
    wanted = pd.Series(pair_values(data, rows).cpu())
    fits = [wanted.corr(pd.Series(pair_values(space, rows).cpu()), "spearman") for space in (drawn, own)]
    return data, own if fits[1] > fits[0] else drawn


def some_rows(space: Space, sample: int, seed: int) -> Tensor:
    """At most `sample` rows, in order."""
    integer(2).check("sample", sample)
    return RandomStream(seed, Purpose.SCORED_ROWS).subset(space.n, sample, space.rows.device).sort().values


def pair_values(space: Space, rows: Tensor) -> Tensor:
    """The float64 dissimilarities of all pairs of `rows`, condensed, in the data's units."""
    first, second = torch.triu_indices(len(rows), len(rows), 1, device=rows.device)
    return space.as_type(torch.float64).to_rows(space.take(rows), rows)[first, second] * space.unit


def to_others(space: Space, rows: Tensor) -> Tensor:
    distances = space.to_rows(space.take(rows)).nan_to_num_(torch.finfo(space.rows.dtype).max)
    return distances.scatter_(1, rows[:, None], torch.inf)


def nearest_first(distances: Tensor, k: int) -> Tensor:
    """Ties go to the earlier row, as in the ranks."""
    values, near = distances.topk(k + 1, largest=False)
    tied = values[:, k] == values[:, k - 1]
    near[tied] = distances[tied].argsort(dim=1, stable=True)[:, : k + 1]
    return near[:, :k]
