"""The parameters, the choice of pairs and the placing of new rows, for every stress."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, KeptDistances, Score, iteration_count
from torchreduce.core.pairwise import PairwiseReducer
from torchreduce.core.side_inputs import SideInput
from torchreduce.core.solver import Problem, Solver
from torchreduce.dissimilarities.coding import METRIC_RULES
from torchreduce.dissimilarities.spaces import Space
from torchreduce.inputs.pair_matrices import as_pair_weights
from torchreduce.inputs.rules import ARRAY, AUTO, Rule, at_least, integer, one_of
from torchreduce.methods.stress.objective import Stress
from torchreduce.methods.stress.placement import place_by_stress
from torchreduce.methods.stress.solver import StressSolver
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.tiles import row_tiles


def _checked_weights(weights: Any, problem: Problem) -> Tensor:
    return as_pair_weights(weights, len(problem.rows), problem.index).to(problem.device)


class StressMDS(PairwiseReducer):
    """A method names its `objective`, and may change `_placement_terms`."""

    rules: ClassVar[dict[str, Rule]] = METRIC_RULES | {
        "init": one_of("classical", "random") | ARRAY,
        "n_init": AUTO | integer(1),
        "max_iter": integer(1),
        "tol": at_least(0),
        "max_pairs": AUTO | integer(1),
    }
    side_inputs: ClassVar[dict[str, SideInput]] = {"weights": SideInput(_checked_weights)}
    advice = Advice(choose_k_by="misfit")
    objective: ClassVar[type[Stress]]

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
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.metric = metric
        self.types = types
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.max_pairs = max_pairs
        self.random_state = random_state

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        yield Score(
            "stress", float(self.stress_), "How far distances on the map are from their targets. 0 is exact."
        )
        yield Score(
            "stress_is_estimate",
            self.stress_is_estimate_,
            "Whether the stress comes from a sample of the pairs.",
        )
        yield iteration_count(self.n_iter_)
        yield KeptDistances(float(self.stress_), self.objective.name)

    def _solver(self, problem: Problem) -> Solver:
        return StressSolver(self, problem, self.objective)

    def _placement_terms(self, d: Tensor) -> tuple[Tensor, Tensor]:
        """A new row's target distances and weights, from its dissimilarities."""
        return d, torch.ones_like(d)

    def _place(self, space: Space, queries: Tensor) -> Tensor:
        anchors = self.tensors.embedding_[self.tensors.anchors_].double() / self.unit_
        positions = anchors.new_empty(len(queries), anchors.shape[1])
        for tile in row_tiles(len(queries), 4 * anchors.numel(), anchors.device):
            d = space.to_rows(queries[tile], self.tensors.anchors_).double()
            targets, weights = self._placement_terms(d.nan_to_num())
            weights = weights * ~d.isnan()
            if not weights.any(1).all():
                name = row_name(tile.start + weights.any(1).int().argmin())
                raise ValueError(
                    f"New row {name} has no known dissimilarity to the rows that anchor the map."
                )
            positions[tile] = place_by_stress(anchors, targets, weights)
        return positions * self.unit_
