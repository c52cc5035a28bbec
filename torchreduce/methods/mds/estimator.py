"""The parameters, the choice of pairs and the placing of new rows, for every stress."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from torchreduce.dissimilarities.coding import METRIC_RULES
from torchreduce.dissimilarities.spaces import MatrixSpace, Space, TableSpace
from torchreduce.inputs.objects import understood
from torchreduce.inputs.pair_matrices import as_pair_weights
from torchreduce.inputs.parameters import ARRAY, AUTO, Rule, at_least, integer, one_of
from torchreduce.methods.base import Problem
from torchreduce.methods.mds.objectives import Stress
from torchreduce.methods.mds.pairs import Pairs, block_height
from torchreduce.methods.mds.placement import place_by_stress
from torchreduce.methods.mds.solver import FEWEST_OFFSETS, StressSolver
from torchreduce.methods.pairwise import PairwiseReducer
from torchreduce.methods.solver import Fitted, Solver
from torchreduce.ops.memory import fits, require_memory, room
from torchreduce.ops.tiles import row_tiles

MOST_FLOAT64_ROWS = 1000


class StressMDS(PairwiseReducer):
    """A method defines `objective` and `_placement_terms`.

    Parameters
    ----------
    metric, types : as for `dissimilarity`, or "precomputed". NaN marks a missing pair.
    init : "classical", "random", or an (n, n_components) array in any unit.
    n_init : the number of starts. "auto" restarts small problems, unless `init` is an array.
    max_iter, tol : a start ends when an iteration gains less than `tol` of the objective, on average.
    max_pairs : past this many pairs, a sample is fitted.

    Attributes
    ----------
    embedding_ : (n, n_components), centred and turned to its principal axes.
    stress_ : float64. If `stress_is_estimate_`, it comes from a fresh sample of pairs.
    """

    rules: ClassVar[dict[str, Rule]] = METRIC_RULES | {
        "init": one_of("classical", "random") | ARRAY,
        "n_init": AUTO | integer(1),
        "max_iter": integer(1),
        "tol": at_least(0),
        "max_pairs": AUTO | integer(1),
    }
    usual_most_pairs: ClassVar[int] = 2**27
    bytes_per_ranked_pair: ClassVar[int] = 0  # what the objective itself must hold for every pair

    stress_: Tensor
    stress_is_estimate_: bool
    anchors_: Tensor
    n_iter_: int

    def __init__(
        self,
        n_components: int = 2,
        metric: str = "euclidean",
        *,
        types: Mapping[Any, Any] | None = None,
        init: Any = "classical",
        n_init: Any = "auto",
        max_iter: int = 3000,
        tol: float = 1e-6,
        max_pairs: Any = "auto",
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool = False,
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.metric, self.types, self.init, self.n_init = metric, types, init, n_init
        self.max_iter, self.tol, self.max_pairs, self.random_state = max_iter, tol, max_pairs, random_state

    def fit(self, X: Any, y: Any = None, weights: Any = None) -> Self:
        """Map the rows of `X`. `weights` gives each pair a weight, as a square or condensed matrix."""
        problem = self.pose(X)
        if weights is not None:
            problem.pair_weights = as_pair_weights(weights, len(problem.x), problem.index).to(
                problem.x.device
            )
        self.solve(problem)
        return self

    def fit_transform(self, X: Any, y: Any = None, weights: Any = None) -> Any:
        X = understood(X)
        return self._as_output(self.fit(X, weights=weights).tensors.embedding_.clone(), X)

    def objective(self, pairs: Pairs, problem: Problem) -> Stress:
        raise NotImplementedError

    def as_stress(self, loss: float) -> float:
        """The figure that is reported for a value of the objective."""
        return math.sqrt(max(loss, 0))

    def settling_scale(self, loss: float) -> float:
        """What `tol` is a share of."""
        return loss

    def conclude(self, y: Tensor, objective: Any, unit: float) -> tuple[Tensor, Fitted]:
        """The final map, and whatever else the method learned."""
        return y, {}

    def start_count(self, n: int) -> int:
        if self.n_init != "auto":
            return self.n_init
        return max(1, min(24, 10**6 // (n * n))) if isinstance(self.init, str) else 1

    def _placement_terms(self, d: Tensor) -> tuple[Tensor, Tensor]:
        """A new row's target distances and weights, from its dissimilarities."""
        return d, torch.ones_like(d)

    def _embedder(self, space: Space, problem: Problem) -> Solver:
        space = space.as_type(self._pair_type(problem))
        return StressSolver(self, space, problem, self._offset_count(space, problem))

    def _pair_type(self, problem: Problem) -> torch.dtype:
        return working_type(problem)

    def _offset_count(self, space: Space, problem: Problem) -> int:
        if self.max_pairs != "auto":
            count = max(FEWEST_OFFSETS, -(-self.max_pairs // space.n))
        elif isinstance(space, MatrixSpace) or problem.pair_weights is not None:
            count = space.n  # the user's own pairs may be few and precious
        else:
            count = max(2 * FEWEST_OFFSETS, self.usual_most_pairs // space.n)
        return min(count, space.n // 2)

    def keeps_pairs(self, space: Space, problem: Problem, count: int) -> bool:
        """Whether there is room to store the dissimilarities of `count` offsets. Refuses if none to fit."""
        n, device, world = space.n, problem.x.device, problem.shard.world
        # The history of L-BFGS and the kernel's sums; and the scaled, reordered copies of the rows.
        fixed = 800 * n * self.n_components + 6 * n * space.dtype.itemsize * space.rows.shape[1] * isinstance(
            space, TableSpace
        )
        measured = n * space.dtype.itemsize
        always = self.bytes_per_ranked_pair * n + measured * (problem.pair_weights is not None) * 2
        if fits(fixed + count * (always + 1.1 * measured / world), device, problem.shard):
            return True
        most = int((room(device) - fixed) // (always + 1.1 * measured)) * n
        advice = "Use fewer rows" + (
            f", or set max_pairs={most} for a rougher map." if most >= FEWEST_OFFSETS * n else "."
        )
        needed = fixed + count * always + 1.1 * measured * (count if always else min(count, block_height(n)))
        require_memory(needed, device, f"{type(self).__name__} of {n:,} rows", advice)
        return bool(always)

    def _place(self, space: Space, queries: Tensor) -> Tensor:
        anchors = self.tensors.embedding_[self.tensors.anchors_].double() / self.unit_
        positions = anchors.new_empty(len(queries), anchors.shape[1])
        for tile in row_tiles(len(queries), 4 * anchors.numel(), anchors.device):
            d = space.to_rows(queries[tile], self.tensors.anchors_).double()
            targets, weights = self._placement_terms(d.nan_to_num())
            weights = weights * ~d.isnan()
            if not weights.any(1).all():
                raise ValueError("A new row has no known dissimilarity to the rows that anchor the map.")
            positions[tile] = place_by_stress(anchors, targets, weights)
        return positions * self.unit_


def working_type(problem: Problem) -> torch.dtype:
    """float32 where its speed matters and its digits suffice for the gaps between neighbours."""
    fine_detail = problem.learned["same_row_gap_"] < 1e-7
    return torch.float64 if len(problem.x) <= MOST_FLOAT64_ROWS or fine_detail else torch.float32
