"""Losses that compare the distances between a batch's outputs with its dissimilarities."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchreduce.dissimilarities.coding import METRIC_RULES
from torchreduce.dissimilarities.matrix import dissimilarity
from torchreduce.graph.closeness import fit_curve
from torchreduce.inputs.pair_matrices import as_dissimilarities, refuse_likely_dissimilarities
from torchreduce.inputs.rules import FROM_0_TO_1, at_least, integer, one_of
from torchreduce.inputs.tables import check_shape, float_type
from torchreduce.losses import formulas
from torchreduce.ops.algebra.units import power_of_two_unit
from torchreduce.ops.pairs.distances import euclidean
from torchreduce.runtime.devices import within_reach


class PairLoss(nn.Module):
    """Called as `loss(z, x)`: z is (n, k), and x is the batch or, for "precomputed", its dissimilarities.

    Images in `x` are flattened. A metric that learns ranges or deviations learns them from each batch.
    A batch of one row has no pairs, and a loss of 0.
    """

    def __init__(self, metric: str = "euclidean", types: Mapping[Any, Any] | None = None) -> None:
        super().__init__()
        METRIC_RULES["metric"].check("metric", metric)
        METRIC_RULES["types"].check("types", types)
        self.metric = metric
        self.types = types
        self._types_text = json.dumps({str(name): kind for name, kind in (types or {}).items()}, default=str)

    def formula(self, z: Tensor, d: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, z: Tensor, x: Any) -> Tensor:
        check_shape(z.shape)
        if (reached := within_reach(z)) is not z:
            return self(reached, x.cpu() if isinstance(x, Tensor) else x).to(z.device)
        if isinstance(x, Tensor) and x.ndim > 2:
            x = x.flatten(1)
        with torch.autocast(z.device.type, enabled=False):
            z = z.to(float_type(z.dtype))
            if len(z) == 1 and len(x) <= 1:
                return z.sum() * 0
            is_fixed = isinstance(x, Tensor) and not x.requires_grad and isinstance(self.metric, str)
            if torch.compiler.is_compiling() and is_fixed:
                d = _targets_op(x, len(z), self.metric, self._types_text)
            elif is_fixed and x.is_cuda and self._can_go_unchecked(z, x):
                refuse_likely_dissimilarities(x)
                return self._unchecked(z, x.to(float_type(x.dtype)))
            else:
                d = _targets(x, len(z), self.metric, self.types)
            return self.formula(z, d.to(z.device))

    def _can_go_unchecked(self, z: Tensor, x: Tensor) -> bool:
        is_table = x.layout == torch.strided and x.ndim == 2 and x.numel() > 0 and x.is_floating_point()
        return self.metric == "euclidean" and not self.types and is_table and len(x) == len(z)

    def _unchecked(self, z: Tensor, x: Tensor) -> Tensor:
        """A look at the values would stall the GPU at every batch. As in a layer, NaN or inf gives NaN."""
        largest = x.abs().amax()
        unit = power_of_two_unit(largest)
        x = x / unit
        return self.formula(z, euclidean(x, x).mul_(unit).to(z.device)) + 0 * largest.to(z)


class StressLoss(PairLoss):
    """Σ(d - e)² / Σd², the square of `MetricMDS.stress_`."""

    def formula(self, z: Tensor, d: Tensor) -> Tensor:
        return formulas.stress(z, d)


class SammonLoss(PairLoss):
    """Σ((d - e)² / d) / Σd, as `Sammon.stress_`. Pairs at d = 0 are left out."""

    def formula(self, z: Tensor, d: Tensor) -> Tensor:
        return formulas.stress(z, d, sammon=True)


class NonmetricStressLoss(PairLoss):
    """The least Σ(θ(d) - e)² / Σe² over increasing θ, the square of `NonmetricMDS.stress_`."""

    def __init__(
        self, metric: str = "euclidean", types: Mapping[Any, Any] | None = None, *, ties: str = "primary"
    ) -> None:
        super().__init__(metric, types)
        one_of("primary", "secondary").check("ties", ties)
        self.ties = ties

    def formula(self, z: Tensor, d: Tensor) -> Tensor:
        return formulas.nonmetric_stress(z, d, self.ties)


class TSNELoss(PairLoss):
    """KL(P‖Q) over all pairs of the batch. With at most `perplexity` other rows, P is uniform."""

    def __init__(
        self, perplexity: float = 30, metric: str = "euclidean", types: Mapping[Any, Any] | None = None
    ) -> None:
        super().__init__(metric, types)
        at_least(1).check("perplexity", perplexity)
        self.perplexity = float(perplexity)

    def formula(self, z: Tensor, d: Tensor) -> Tensor:
        return formulas.kl_divergence(z, d, self.perplexity)


class UMAPLoss(PairLoss):
    """UMAP's cross-entropy on the batch's own neighbour graph, with repulsion weighted as in `UMAP`."""

    def __init__(
        self,
        n_neighbors: int = 15,
        min_dist: float = 0.1,
        metric: str = "euclidean",
        types: Mapping[Any, Any] | None = None,
    ) -> None:
        super().__init__(metric, types)
        integer(2).check("n_neighbors", n_neighbors)
        FROM_0_TO_1.check("min_dist", min_dist)
        self.n_neighbors = n_neighbors
        self.min_dist = min_dist
        self._curve = fit_curve(min_dist, 1.0)

    def formula(self, z: Tensor, d: Tensor) -> Tensor:
        return formulas.umap_loss(z, d, self.n_neighbors, *self._curve)


def _targets(x: Any, n: int, metric: str, types: Mapping[Any, Any] | None) -> Tensor:
    device = x.device if isinstance(x, Tensor) else torch.device("cpu")
    if metric != "precomputed":
        d = dissimilarity(x, metric=metric, types=types, device=device)
        d = d if isinstance(d, Tensor) else torch.tensor(np.asarray(d), device=device)
    else:
        d = as_dissimilarities(x)
        if isinstance(x, Tensor) and x.requires_grad:  # the checked copy has no history
            rows, columns = torch.triu_indices(len(d), len(d), 1, device=device)
            upper = (
                torch.zeros_like(d).index_put((rows, columns), x) if x.ndim == 1 else (x + x.T).triu(1) / 2
            )
            d = d + (upper + upper.T - (upper + upper.T).detach()).nan_to_num()
    if len(d) != n:
        raise ValueError(f"z has {n} rows, but x has {len(d)}.")
    return d


@torch.library.custom_op("torchreduce::targets", mutates_args=())
def _targets_op(x: Tensor, n: int, metric: str, types: str) -> Tensor:
    """The checks and kernels behind `_targets`, as a single step to `torch.compile`."""
    return _targets(x, n, metric, json.loads(types)).double()


_targets_op.register_fake(lambda x, n, metric, types: x.new_empty(n, n, dtype=torch.float64))
