"""Classical multidimensional scaling, also called principal coordinates analysis."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, KeptDistances, Score, Spectrum, Wording
from torchreduce.core.pairwise import PairwiseReducer
from torchreduce.core.placing import ByFormula, Placing
from torchreduce.core.placing_among import AmongRows
from torchreduce.core.solver import DirectSolver, Fitted, Problem, Solver
from torchreduce.dissimilarities.coding import COMPOSITIONAL, EUCLIDEAN, METRIC_RULES, SCALED
from torchreduce.dissimilarities.spaces import Space, refuse_undefined
from torchreduce.inputs.parameters import warn_of_rank
from torchreduce.inputs.rules import AUTO, FLAG, Rule, integer
from torchreduce.inputs.tables import as_matrix
from torchreduce.methods.linear.projection import project
from torchreduce.methods.spectral.kernel_scaling import NOISE, KernelScaling
from torchreduce.ops.algebra.centring import Centred, double_centred
from torchreduce.ops.algebra.eigen import leading_signs
from torchreduce.ops.algebra.principal_axes import principal_axes
from torchreduce.ops.rows import Selection
from torchreduce.runtime.interrupts import interruptible
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.tiles import joined, row_tiles, tiles_of

WHOLE_SPECTRUM = 2000  # the largest matrix whose every eigenvalue is found
MOST_ROWS_FOR_CONSTANT = 4000


class ClassicalMDS(PairwiseReducer):
    """Classical multidimensional scaling, or principal coordinates analysis.

    The map is the top eigenvectors of -J D² J / 2. On Euclidean distances this is PCA, and takes that
    route.

    Parameters
    ----------
    n_components : int, default 2
        The dimensions of the map. More draw the dissimilarities more exactly.
    metric
    types
    add_constant : bool, default False
        Add to every dissimilarity the least constant that makes them Euclidean (Cailliez).
    landmarks
    random_state
    device
    verbose

    Attributes
    ----------
    embedding_ : array of shape (n, n_components)
        The map of the training rows.
    eigenvalues_ : array
        Falling. All n of them if `spectrum_is_complete_`, else the first n_components.
    explained_variance_ratio_ : array of shape (n_components,)
        Each axis's eigenvalue over the sum of all the positive ones.
    goodness_of_fit_ : array of shape (2,)
        The kept eigenvalues over the sum of all in size, and over that of the positive ones.
    is_euclidean_ : bool
        Whether some Euclidean space holds the dissimilarities exactly.
    exact_dimensions_ : int or None
        The dimensions that such a space needs. None if there is none, or if that is unknown.
    additive_constant_ : float
        What `add_constant` added.
    """

    wording = Wording("Classical MDS", "PCo")
    rules: ClassVar[dict[str, Rule]] = METRIC_RULES | {"add_constant": FLAG, "landmarks": AUTO | integer(2)}
    advice = Advice(choose_k_by="misfit", good_misfit=0.05**2)

    eigenvalues_: Tensor
    goodness_of_fit_: Tensor
    is_euclidean_: bool
    exact_dimensions_: int | None
    spectrum_is_complete_: bool
    additive_constant_: float
    anchors_: Tensor
    weights_: Tensor
    offset_: Tensor

    def __init__(
        self,
        n_components: int = 2,
        metric: str = "euclidean",
        *,
        types: Mapping[Any, Any] | None = None,
        add_constant: bool = False,
        landmarks: Any = "auto",
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.metric = metric
        self.types = types
        self.add_constant = add_constant
        self.landmarks = landmarks
        self.random_state = random_state

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        fit = float(self.goodness_of_fit_[0])
        yield Score("goodness_of_fit", fit, "The kept eigenvalues over the sum of all in size. 1 is exact.")
        meaning = "Whether the dissimilarities could be drawn exactly, given enough dimensions."
        yield Score("is_euclidean", self.is_euclidean_, meaning)
        if self.exact_dimensions_ is not None:
            yield Score(
                "exact_dimensions", self.exact_dimensions_, "The dimensions that an exact drawing needs."
            )
        yield Spectrum(
            self.tensors.eigenvalues_, "eigenvalue", "Negative eigenvalues are what no map can draw."
        )
        yield KeptDistances(1 - fit)

    @property
    def explained_variance_ratio_(self) -> Any:
        kept = self.eigenvalues_[: self.n_components_].clip(0)
        return kept / (kept.sum() or 1) * self.goodness_of_fit_[1]

    @property
    def placing(self) -> Placing:
        """Under a Euclidean metric, raw rows map by a formula."""
        is_linear = self.__dict__.get("coding_", {"metric": self.metric})["metric"] in EUCLIDEAN
        return ByFormula(trainable=("weights_", "offset_")) if is_linear else AmongRows()

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        encoded = super()._read(x, learned)
        return as_matrix(x) if learned is None and isinstance(self.placing, ByFormula) else encoded

    def _map(self, x: Tensor) -> Tensor:
        if self.coding_["metric"] in COMPOSITIONAL:
            x = self._coding(self.__dict__).encode(x)
        return project(x, self.tensors.offset_, self.tensors.weights_)

    def _place(self, space: Space, queries: Tensor) -> Tensor:
        """Gower's formula for adding a point."""
        space = space.as_type(torch.float64)
        positions = queries.new_empty(len(queries), self.n_components_, dtype=torch.float64)
        for tile in row_tiles(len(queries), len(self.tensors.anchors_), queries.device, least=256):
            d = space.to_rows(queries[tile], self.tensors.anchors_)
            if d.isnan().any():
                name = row_name(tile.start + d.isnan().any(1).int().argmax())
                raise ValueError(f"New row {name} lacks a dissimilarity, and ClassicalMDS needs them all.")
            kernel = (d + self.additive_constant_ / self.unit_).square() / -2
            positions[tile] = kernel @ self.tensors.weights_.double() - self.tensors.offset_
        return positions * self.unit_

    def _solver(self, problem: Problem) -> Solver:
        space = problem.space
        solve = self._by_pca if space.is_euclidean else self._by_eigenvectors
        return DirectSolver(lambda: solve(space, problem), problem.device)

    def _by_pca(self, space: Space, problem: Problem) -> Fitted:
        x = space.rows
        k = self.n_components
        coding = problem.learned["coding_"]
        data = Centred(x, shard=problem.shard)
        complete = min(x.shape) <= WHOLE_SPECTRUM
        axes = principal_axes(data, min(x.shape) if complete else k, seed=problem.seed, kept=k)
        warn_of_rank(axes.rank, k)
        embedding = joined((project(x[tile], data.mean, axes.directions) for tile in tiles_of(x)), len(x))
        signs = leading_signs(embedding)
        weights = axes.directions * signs[:, None]
        mean = data.mean
        if coding["metric"] in SCALED:  # fold the metric's scaling in, so that raw rows map linearly
            weights = weights * mean.new_tensor(coding["factors"])
            mean = mean.new_tensor(coding["centres"])
        spectrum = axes.variances * (space.n - 1)
        return {
            "embedding_": embedding * signs,
            "eigenvalues_": torch.nn.functional.pad(
                spectrum, (0, space.n - len(spectrum) if complete else 0)
            ),
            "goodness_of_fit_": (axes.variances[:k].sum() / axes.total_variance).nan_to_num(1).repeat(2),
            "is_euclidean_": True,
            "exact_dimensions_": axes.rank if complete else None,
            "spectrum_is_complete_": complete,
            "additive_constant_": 0.0,
            "weights_": weights,
            "offset_": mean,
            "training_rows_": x[:0].clone(),
        }

    def _by_eigenvectors(self, space: Space, problem: Problem) -> Fitted:
        n = space.n
        k = self.n_components
        noise = NOISE[space.input_dtype]
        wide = space.as_type(torch.float64)
        everyone = torch.arange(n, device=problem.device)

        def dissimilarities(rows: Selection, among: Selection) -> Tensor:
            columns = everyone[among]
            d = wide.to_rows(wide.rows[rows], columns)
            refuse_undefined(d, lambda i, j: (int(everyone[rows][i]), int(columns[j])), "ClassicalMDS")
            return d.add_(everyone[rows][:, None] != columns, alpha=constant) if constant else d

        def kernel(rows: Selection, among: Selection, _: torch.dtype = torch.float64) -> Tensor:
            return dissimilarities(rows, among).square_().div_(-2)

        constant = 0.0
        if self.add_constant:
            if n > MOST_ROWS_FOR_CONSTANT:
                raise ValueError(f"add_constant takes at most {MOST_ROWS_FOR_CONSTANT:,} rows; got {n:,}.")
            constant = cailliez_constant(dissimilarities(everyone, everyone), noise)
        scaling = KernelScaling(kernel, space.rows, problem.seed, problem.shard).solve(
            k, self.landmarks, noise
        )
        warn_of_rank(scaling.rank, k, "The Euclidean part of the dissimilarities")
        sample = (
            RandomStream(problem.seed, Purpose.KERNEL_SAMPLE)
            .subset(n, WHOLE_SPECTRUM, everyone.device)
            .sort()
            .values
        )
        spectrum = torch.linalg.eigvalsh(double_centred(kernel(sample, sample))).flip(0)
        spectrum = spectrum.where(spectrum.abs() > noise * spectrum.abs().max(), 0)
        complete = len(sample) == n
        euclidean = bool(spectrum[-1] >= 0)
        totals = torch.stack([spectrum.abs().sum(), spectrum.clamp_min(0).sum()])
        return {
            "embedding_": (scaling.positions * space.unit).to(problem.rows.dtype),
            "eigenvalues_": (spectrum if complete else scaling.eigenvalues) * space.unit**2,
            "goodness_of_fit_": (spectrum[:k].clamp_min(0).sum() / totals).nan_to_num(1),
            "is_euclidean_": euclidean,
            "exact_dimensions_": int((spectrum > 0).sum()) if euclidean and complete else None,
            "spectrum_is_complete_": complete,
            "additive_constant_": constant * space.unit,
            "anchors_": scaling.anchors,
            "approximation_": scaling.approximation,
            "weights_": scaling.weights,
            "offset_": scaling.offset,
        }


def cailliez_constant(d: Tensor, noise: float) -> float:
    """The least c for which d + c is Euclidean. Every larger c is too, so bisection finds it."""
    squares = double_centred(d.square() / -2)
    plain = double_centred(-d)
    identity = torch.eye(len(d), dtype=d.dtype, device=d.device)

    def is_euclidean(c: float, slack: float = 0) -> bool:
        # The identity stands for J: they differ only along the constant vector, which does not matter.
        inner = squares + c * plain + (c * c / 2 + slack) * identity
        return not interruptible(torch.linalg.cholesky_ex)(inner).info

    if not d.any() or is_euclidean(0, noise * float(squares.norm())):
        return 0.0
    low = 0.0
    high = float(d.max())
    while not is_euclidean(high):
        low = high
        high = 2 * high
    while high - low > 1e-13 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if is_euclidean(middle) else (middle, high)
    return high
