"""What methods that work from dissimilarities share: reading them, and keeping the training rows."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchreduce.core.diagnostics import Diagnostic, Keeps
from torchreduce.core.placing import Placing
from torchreduce.core.placing_among import AmongRows
from torchreduce.core.reducer import Reducer
from torchreduce.core.reference import Reference
from torchreduce.core.solver import Fitted, Problem
from torchreduce.dissimilarities.coding import COMPOSITIONAL, COUNTED, MIXED, ROW_BY_ROW, Coding
from torchreduce.dissimilarities.spaces import MatrixSpace, Space, space_of, space_of_rows
from torchreduce.inputs.ids import matching_rows
from torchreduce.inputs.objects import coerce_input, names_of
from torchreduce.inputs.parameters import check_component_count
from torchreduce.inputs.tables import as_matrix
from torchreduce.ops.algebra.matrices import csr, is_sparse, stored_values
from torchreduce.ops.search.duplicates import fingerprints, first_match
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.tiles import empty

# A row this near a training row, as a share of the usual gap between neighbours, is that row.
SAME_ROW = 1e-3
MOST_KEPT_ROWS = 500_000  # of a table that stayed on disk


class PairwiseReducer(Reducer):
    """A method's solver works on `problem.space`, and gives `embedding_`. The model keeps the rows."""

    keeps_sparse: ClassVar[bool] = False  # else sparse input is made dense

    metric: Any
    types: Mapping[Any, Any] | None

    embedding_: Tensor
    training_rows_: Tensor  # encoded; a sparse table's stored values; no rows for a precomputed matrix
    fingerprints_: Tensor
    coding_: dict[str, Any]
    unit_: float
    same_row_gap_: float

    @property
    def placing(self) -> Placing:
        return AmongRows()

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        if learned is None:
            coding = self._coding(self.__dict__)
            return coding.keep_sparse(x) if hasattr(self.tensors, "training_starts_") else coding.encode(x)
        coding = Coding.learn(x, self.metric, self.types)
        learned["coding_"] = coding.saved()
        return coding.encode_all(x, self.keeps_sparse)

    def _reader_of_tiles(self, first: Any, learned: Fitted) -> Callable[[Tensor], Tensor] | None:
        if self.metric not in ROW_BY_ROW or (self.keeps_sparse and is_sparse(first)):
            return None
        coding = Coding.of_features(first, self.metric, self.types)
        learned["coding_"] = coding.saved()
        return coding.encode

    def _learn_from_rows(self, problem: Problem) -> None:
        x, shard = problem.rows.whole(), problem.shard
        is_matrix = problem.learned["coding_"]["metric"] == "precomputed"
        is_thinned = bool(shard.scratch) and not (is_matrix or is_sparse(x) or self.placing.needs_every_row)
        if not is_matrix:  # the model keeps the rows, and the fit works on scaled copies
            copies = 4 - problem.has_own_rows
            needed = 2 * x[:MOST_KEPT_ROWS].nbytes if is_thinned else copies * stored_values(x).nbytes
            require_memory(needed, x.device, type(self).__name__, "Reduce the columns with PCA first.")
        space = problem.space
        check_component_count(self.n_components, x.shape, None if space.is_euclidean else space.n)
        if is_sparse(x):
            problem.learned["training_starts_"] = x.crow_indices().clone()
            problem.learned["training_columns_"] = x.col_indices().clone()
        if is_thinned and len(x) > MOST_KEPT_ROWS:
            chosen = RandomStream(problem.seed, Purpose.KEPT_ROWS).subset(len(x), MOST_KEPT_ROWS, x.device)
            problem.learned["kept_rows_"] = chosen = chosen.sort().values
            kept = x[chosen]
            space = space_of_rows(kept, self._coding(problem.learned), space.unit)
        else:
            kept = x[:0] if is_matrix else stored_values(x)
            is_own = problem.has_own_rows and not is_matrix
            kept = kept.contiguous() if is_own else empty(kept, *kept.shape).copy_(kept)
        is_shared = shard.scratch and not is_sparse(x)
        problem.learned |= {
            "training_rows_": kept,
            "fingerprints_": shard.gather(fingerprints(x[shard.share(len(x))]), len(x))
            if is_shared
            else fingerprints(x),
            "unit_": space.unit,
            "same_row_gap_": SAME_ROW * _usual_gap(space),
        }

    def own_space(self, x: Any) -> Space | None:
        coding = self._coding(self.__dict__)
        return None if coding.metric == "euclidean" else space_of(x, coding, self._home, self.keeps_sparse)

    def diagnostics(self) -> Iterator[Diagnostic]:
        count = len(self.tensors.training_rows_)
        if count and hasattr(self.tensors, "kept_rows_"):
            yield Keeps(f"{count:,} training rows")
        yield Keeps(
            "every training row"
            if count and not hasattr(self.tensors, "kept_rows_")
            else "a hash of each training row"
        )
        yield Keeps("the map")
        yield from self.placing.diagnostics(self)

    def reference(self, rows: Any = None) -> Reference:
        check_is_fitted(self)
        if rows is not None:
            return Reference(space_of_rows(self.as_queries(rows), self._coding(self.__dict__)))
        if not len(self.tensors.training_rows_):
            return super().reference()
        known = Reference(self.training_space())
        if hasattr(
            fitted := self.tensors, "residuals_"
        ):  # which a run has measured, of a PCA before this model
            known.ordinary = torch.cat(
                [known.own_signs(fitted.residual_rows_), fitted.residuals_[:, None]], 1
            )
        return known

    def as_queries(self, X: Any) -> Tensor:
        self._check_columns(X := coerce_input(X), None)
        with names_of(X):
            rows = self._read(X).detach()
        self._check_columns(None, rows.shape[1])
        return rows.to(self._home)

    def training_space(self) -> Space:
        coding = self._coding(self.__dict__)
        rows = self.tensors.training_rows_
        if hasattr(fitted := self.tensors, "training_starts_"):
            shape = len(fitted.embedding_), self.n_features_in_
            rows = csr(fitted.training_starts_, fitted.training_columns_, rows[:, 0], shape)
        return (
            MatrixSpace(rows, self.unit_)
            if coding.metric == "precomputed"
            else space_of_rows(rows, coding, self.unit_)
        )

    def _coding(self, learned: Fitted) -> Coding:
        saved = learned["coding_"]
        return Coding(**saved, function=self.metric if saved["metric"] == "function" else None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        ready = self.__dict__.get("coding_", {"metric": self.metric})["metric"] == "precomputed"
        tags.input_tags.pairwise = ready
        tags.input_tags.sparse = not ready
        tags.input_tags.positive_only = ready or self.metric in COUNTED + COMPOSITIONAL
        tags.input_tags.allow_nan = ready or self.metric in COUNTED + MIXED
        return tags


def first_duplicates(problem: Problem) -> Tensor:
    """For each training row, the first row equal to it."""
    return first_match(problem.learned["fingerprints_"], problem.learned["fingerprints_"])


def given_start(init: Any, problem: Problem, n_components: int) -> Tensor:
    """A start that the user supplied, as float64."""
    start = as_matrix(init).detach()
    n = len(problem.rows)
    device = problem.device
    if (places := matching_rows(init, problem.index, "init", "X")) is not None:
        start = start[places]
    if start.shape != (n, n_components):
        raise ValueError(f"init must have shape ({n}, {n_components}); got {tuple(start.shape)}.")
    if (start == start[0]).all(0).any():
        raise ValueError("init has a constant column, along which the map could never spread.")
    return start.to(device, torch.float64)


def _usual_gap(space: Space) -> float:
    """The median, over some rows, of the dissimilarity to the nearest different row."""
    gaps = space.to_rows(
        space.take(torch.arange(0, space.n, max(1, space.n // 15), device=space.rows.device))
    )
    gaps = gaps.where(gaps > 0, torch.inf).amin(1)
    return float(gaps.median().nan_to_num(posinf=0))
