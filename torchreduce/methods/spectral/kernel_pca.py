"""Kernel principal component analysis."""

import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from sklearn.utils import Tags
from torch import Tensor

from torchreduce.core.diagnostics import Diagnostic, Keeps, Spectrum, Wording
from torchreduce.core.placing import ByFormula
from torchreduce.core.reducer import Reducer
from torchreduce.core.solver import DirectSolver, Fitted, Problem, Solver
from torchreduce.dissimilarities.spaces import FunctionSpace, MatrixSpace, Space, euclidean_space
from torchreduce.exceptions import RankWarning, UnrelatedRowsWarning
from torchreduce.inputs.pair_matrices import as_square
from torchreduce.inputs.parameters import check_component_count, warn_of_rank
from torchreduce.inputs.rules import AUTO, NONE, POSITIVE, Rule, at_least, integer, one_of
from torchreduce.inputs.tables import as_matrix
from torchreduce.methods.spectral.kernel_scaling import NOISE, KernelScaling, Scaling
from torchreduce.ops.algebra.kernel_functions import KERNELS, KernelFunction, median_distance
from torchreduce.ops.algebra.matrices import column_medians
from torchreduce.ops.algebra.products import gram, product, squared_lengths
from torchreduce.ops.rows import Rows, Selection
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.naming import rows_are
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.warning import warn

SAMPLE = 2000  # rows for the median distance
ORIGIN_SAMPLE = 15
INVERSE_SAMPLE = 5000
INVERSE_CENTRES = 256


class KernelPCA(Reducer):
    """PCA in the feature space of a kernel: the top eigenvectors of the centred kernel matrix.

    Parameters
    ----------
    n_components : int, default 2
        The columns of the result. More keep more of the variance in feature space.
    kernel : str, default "rbf"
        "rbf" is exp(-‖x - y‖² / 2σ²), and "polynomial" (x·y / σ² + coef0) ** degree. The others are
        "cosine", "linear" and "precomputed".
    sigma : float or None, default None
        σ, by default the median distance between rows. Raising it brings the result nearer to plain PCA.
    degree : int, default 3
        Of the polynomial. Raising it allows more curved components.
    coef0 : float, default 1
        Of the polynomial. Raising it gives more weight to the terms of low degree.
    landmarks
    random_state
    device
    verbose

    Attributes
    ----------
    embedding_ : array of shape (n, n_components)
        The map of the training rows.
    eigenvalues_ : array of shape (n_components,)
        Of the centred kernel matrix, not divided by n.
    sigma_ : float
        The σ that was used.
    """

    wording = Wording("Kernel PCA", "Kernel PC")
    rules: ClassVar[dict[str, Rule]] = {
        "kernel": one_of(*KERNELS),
        "sigma": NONE | POSITIVE,
        "degree": integer(1),
        "coef0": at_least(-1e100),
        "landmarks": AUTO | integer(2),
    }
    placing = ByFormula(trainable=("weights_", "offset_"))

    embedding_: Tensor
    eigenvalues_: Tensor
    sigma_: float
    kernel_: dict[str, Any]
    origin_: Tensor
    anchor_rows_: Tensor
    anchors_: Tensor
    weights_: Tensor
    offset_: Tensor
    inverse_centres_: Tensor
    inverse_width_: float
    inverse_weights_: Tensor

    def __init__(
        self,
        n_components: int = 2,
        kernel: str = "rbf",
        sigma: float | None = None,
        *,
        degree: int = 3,
        coef0: float = 1.0,
        landmarks: Any = "auto",
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.kernel = kernel
        self.sigma = sigma
        self.degree = degree
        self.coef0 = coef0
        self.landmarks = landmarks
        self.random_state = random_state

    def inverse_transform(self, X: Any) -> Any:
        """Approximate rows for the scores `X`, by a regression that `fit` learned."""
        if getattr(self, "kernel_", {}).get("name") == "precomputed":
            raise ValueError("A precomputed kernel has no rows for inverse_transform to restore.")

        def restore(z: Tensor) -> Tensor:
            features = _inverse_features(
                z.double(), self.tensors.inverse_centres_.double(), self.inverse_width_
            )
            return (features @ self.tensors.inverse_weights_.double()).to(z.dtype)

        return self._map_back(restore, X, 4 * INVERSE_CENTRES)

    def own_space(self, x: Any) -> Space | None:
        """Distances in the kernel's feature space. The RBF and linear kernels keep the plain order."""
        kernel = KernelFunction(**self.kernel_)
        if kernel.name in ("rbf", "linear"):
            return None
        if kernel.name == "precomputed":
            matrix = as_square(x, "A precomputed kernel").to(self._home, torch.float64)
            return MatrixSpace(_feature_distances(matrix, matrix.diagonal(), matrix.diagonal()))
        rows = kernel.prepare(as_matrix(x).to(self._home), self.tensors.origin_)
        if kernel.name == "cosine":
            return euclidean_space(rows)

        def compare(a: Tensor, b: Tensor) -> Tensor:
            own_a, own_b = ((t.square().sum(1) + kernel.coef0) ** kernel.degree for t in (a, b))
            return _feature_distances(kernel(a, b), own_a, own_b)

        return FunctionSpace(rows, compare)

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield Spectrum(
            self.tensors.eigenvalues_,
            "eigenvalue",
            "The variance of each component in feature space, times n.",
        )
        if count := len(self.tensors.anchor_rows_):
            yield Keeps(f"{count:,} training rows" if self.is_approximate_ else "every training row")
        yield Keeps("the map")

    def _map(self, x: Tensor) -> Tensor:
        if self.kernel_["name"] == "precomputed":
            values = x[:, self.tensors.anchors_].double()
        else:
            kernel = KernelFunction(**self.kernel_)
            values = kernel(kernel.prepare(x, self.tensors.origin_), self.tensors.anchor_rows_.double())
        return (product(values, self.tensors.weights_.double()) - self.tensors.offset_).to(x.dtype)

    def _map_all(self, rows: Rows, side: dict[str, Tensor]) -> Tensor:
        positions = super()._map_all(rows, side)
        fitted = self.tensors
        if self.kernel_["name"] == "rbf" and fitted.embedding_.any():
            # Where the kernel is 0 to every training row, the formula leaves only its constant term.
            pulls = (positions.detach() + fitted.offset_.detach().to(positions)).abs().amax(1)
            if len(far := (pulls < 1e-6 * float(fitted.embedding_.abs().max())).nonzero()[:, 0]):
                warn(
                    f"{rows_are(far)} beyond the kernel's reach of every training row. All such rows land "
                    "on one point, which means nothing. Check the units and preprocessing, or raise sigma.",
                    UnrelatedRowsWarning,
                )
        return positions

    def _cells_per_row(self) -> int:
        return 2 * max(self.n_features_in_, len(self.tensors.anchors_))

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        is_ready = self.kernel == "precomputed" and learned is not None
        return as_square(x, "A precomputed kernel") if is_ready else as_matrix(x)

    def _solver(self, problem: Problem) -> Solver:
        check_component_count(self.n_components, problem.rows.shape, len(problem.rows))
        advice = "Reduce the columns with PCA first."
        require_memory(24 * problem.rows.stored_cells, problem.device, "KernelPCA", advice)
        return DirectSolver(lambda: self._solve(problem), problem.device)

    def _solve(self, problem: Problem) -> Fitted:
        x = problem.rows.whole()
        k = self.n_components
        ready = self.kernel == "precomputed"
        sample = RandomStream(problem.seed, Purpose.KERNEL_SAMPLE).subset(len(x), SAMPLE, x.device)
        needs_sigma = self.sigma is None and self.kernel in ("rbf", "polynomial")
        sigma = median_distance(x[sample].double()) if needs_sigma else float(self.sigma or 1)
        settings = {
            "name": self.kernel,
            "sigma": sigma,
            "degree": int(self.degree),
            "coef0": float(self.coef0),
        }
        kernel = KernelFunction(**settings)  # type: ignore[arg-type]
        origin = column_medians(x[sample[:ORIGIN_SAMPLE]]).double()
        rows = x if ready else kernel.prepare(x, origin)

        # Far from the origin, in units of σ, squared distances would cancel in float32.
        can_narrow = x.dtype == torch.float32 and self.kernel == "rbf" and squared_lengths(rows).max() < 30
        narrow = rows.float() if can_narrow else rows

        def kernel_rows(some: Selection, among: Selection, dtype: torch.dtype) -> Tensor:
            if ready:
                return x[some][:, among].to(torch.float64, copy=True)
            source = narrow if dtype == torch.float32 else rows
            values = kernel(source[some], source[among])
            if self.kernel == "polynomial" and not values.abs().max() < 1e150:
                raise ValueError("The polynomial kernel overflows. Raise sigma or lower degree.")
            return values

        noise = NOISE[x.dtype if ready else torch.float64]
        scaling = KernelScaling(kernel_rows, x, problem.seed, problem.shard).solve(k, self.landmarks, noise)
        if (scaling.eigenvalues < 0).any():
            message = f"The kernel is indefinite, with rank {scaling.rank} in its positive part, so the last "
            warnings.warn(
                f"{message}{k - scaling.rank} of the {k} components are zero.", RankWarning, stacklevel=2
            )
        else:
            warn_of_rank(scaling.rank, k, "The centred kernel matrix")
        return ({} if ready else self._learn_inverse(x, scaling, problem.seed)) | {
            "embedding_": scaling.positions.to(x.dtype),
            "eigenvalues_": scaling.eigenvalues,
            "sigma_": sigma,
            "approximation_": scaling.approximation,
            "kernel_": settings,
            "origin_": origin,
            "anchors_": scaling.anchors,
            "anchor_rows_": rows[:0].clone()
            if ready
            else rows[scaling.anchors]
            if scaling.approximation
            else rows,
            "weights_": scaling.weights,
            "offset_": scaling.offset,
        }

    def _learn_inverse(self, data: Tensor, scaling: Scaling, seed: int) -> Fitted:
        """Regress rows on scores: a linear fit, plus smooth bumps unless the kernel is linear."""
        chosen = RandomStream(seed, Purpose.INVERSE_SAMPLE).subset(len(data), INVERSE_SAMPLE, data.device)
        spots = scaling.positions[chosen[:INVERSE_CENTRES]]
        z, x = (rows if len(rows) == len(chosen) else rows[chosen] for rows in (scaling.positions, data))
        centres = spots[:0].clone() if self.kernel == "linear" else spots
        width = median_distance(spots)
        mean = x.mean(0).double()
        features = _inverse_features(z, centres, width)
        scatter = gram(features)
        ridge = 1e-13 * scatter.diagonal().where(scatter.diagonal() > 0, 1)
        ridge[1 + z.shape[1] :] = 1e-4
        if x.shape[1] > len(x):  # solve for whichever has fewer columns
            weights = product(x.T, torch.linalg.solve(scatter + ridge.diag(), features.T).T, mean[:, None]).T
        else:
            weights = torch.linalg.solve(scatter + ridge.diag(), product(x.T, features, mean[:, None]).T)
        weights[0] += mean
        return {"inverse_centres_": centres, "inverse_width_": width, "inverse_weights_": weights}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags


def _feature_distances(between: Tensor, own_down: Tensor, own_across: Tensor) -> Tensor:
    return (own_down[:, None] + own_across - 2 * between).clamp_min_(0).sqrt_()


def _inverse_features(z: Tensor, centres: Tensor, width: float) -> Tensor:
    bumps = 1 + KernelFunction("rbf", width)(z / width, centres / width)
    return torch.cat([torch.ones_like(z[:, :1]), z / width, bumps], dim=1)
